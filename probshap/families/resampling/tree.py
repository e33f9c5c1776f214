"""The tree family: training rows from the same leaf of a conditional tree, grown for each mask."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri
from scipy.stats import rankdata

from probshap.common.arithmetic import ceil_div
from probshap.common.checks import require_count, require_flag, require_share
from probshap.families.base import FeatureModel, require_rows
from probshap.families.resampling.base import ResampledRows
from probshap.families.resampling.conditional_trees import Forest, TreeData, descend, grow
from probshap.families.resampling.weighted_row_sampling import MaskGroup, sample_within_strata
from probshap.tables import Training

# Each tree is grown on half of the rows, or on a smaller share if half would exceed this.
_ROWS_PER_TREE = 2048


@dataclass(frozen=True, kw_only=True)
class TreeFamily:
    """Absent columns come from training rows in the same leaf of a conditional tree.

    The trees split on the given columns as long as a split significantly changes the mean or the
    spread of an absent column. They are grown on the first use of a mask, each on a subsample of
    the rows. A posterior draw resamples the trees and reweights the rows.

    Parameters
    ----------
    trees
        How many trees each mask has, rounded up so that all rows are used equally often.
    leaf
        The minimum number of rows in a leaf.
    level
        The significance level of a split, before a Bonferroni correction for the columns.
    shift
        Whether a copied row's continuous values are corrected, by a regression, for its distance
        from the given values. Without it they are biased, and intervals cover too little.

    Examples
    --------
    >>> import numpy as np, probshap as ps
    >>> ps.fit(np.random.default_rng(0).normal(size=(100, 3)), TreeFamily(trees=1, leaf=7))
    <FeatureModel 'tree' over 3 columns, Bayesian bootstrap posterior>
    """

    trees: int = 8
    leaf: int = 5
    level: float = 0.05
    shift: bool = True

    def __post_init__(self) -> None:
        require_count("trees", self.trees)
        require_count("leaf", self.leaf)
        require_share("level", self.level)
        require_flag("shift", self.shift)

    def fit(self, training: Training, seed: int) -> FeatureModel:
        require_rows(training)
        return LeafRows(training, self, seed)


class LeafRows(ResampledRows):
    """The fitted tree family."""

    name = "tree"

    def __init__(self, training: Training, family: TreeFamily, seed: int) -> None:
        super().__init__(training, family.shift)
        self.family = family
        embedding = self.row_order.embedding
        self.nominal = embedding.nominal
        # Missing cells sort after all numbers. Ties get their mean rank, doubled to be an integer.
        self.cells = np.ascontiguousarray(np.nan_to_num(self.table.T, nan=np.inf))
        ranks = 2 * rankdata(self.cells, axis=1)
        codes = rankdata(self.cells, "dense", axis=1) - 1
        self.ranks = np.where(self.nominal[:, None], codes, ranks).astype(np.int32)
        spreads = np.abs(ranks[embedding.numeric].T / len(training) - 1)
        responses = np.hstack([self.row_order.points, spreads])
        self.responses = (responses - responses.mean(axis=0)).astype(np.float32)
        self.owner = np.concatenate([embedding.owner, embedding.numeric])
        self.subsamples = _subsamples(len(training), family.trees, seed)

    def smoothing(self, rng: np.random.Generator | None) -> np.ndarray:
        """The trees' weights. A draw resamples as many trees as together hold all rows once."""
        even = np.full(len(self.subsamples), 1 / len(self.subsamples))
        folds = len(self.subsamples) // self.subsamples[:, 0].sum()
        return even if rng is None else rng.multinomial(folds, even) / folds

    def choose_rows(self, group: MaskGroup, smoothing: np.ndarray) -> None:
        forest = self.cache.get(group.key, lambda: self._grow(group.given, group.wanted))
        edges = np.cumulative_sum(smoothing, axis=1, dtype=float, include_initial=True)
        edges = edges if len(group.given) else edges[:, [0, -1]].copy()
        leaves, u = descend(forest, group, edges)
        sample_within_strata(group, leaves, u, forest.start, forest.rows, log_weights=False)

    def _grow(self, given: np.ndarray, wanted: np.ndarray) -> Forest:
        responses = np.ascontiguousarray(self.responses[:, np.isin(self.owner, wanted)])
        data = TreeData(
            self.cells[given], self.ranks[given], self.nominal[given], responses, self.weights
        )
        order = np.argsort(self.row_order.sort_keys(given, wanted), kind="stable").astype(np.int32)
        tree_rows = [order[mask[order]] for mask in self.subsamples] if len(given) else [order]
        bounds = np.cumulative_sum(list(map(len, tree_rows)), include_initial=True)
        critical_value = chdtri(1, self.family.level / max(len(given) * len(wanted), 1))
        return grow(data, np.concatenate(tree_rows), bounds, self.family.leaf, critical_value)


def _subsamples(count: int, trees: int, seed: int) -> np.ndarray:
    """Each tree's rows, as a mask of trees by rows: the folds of repeated random partitions."""
    folds, rng = min(trees, max(2, ceil_div(count, _ROWS_PER_TREE))), np.random.default_rng(seed)
    partitions = [rng.permutation(count) % folds for _ in range(0, trees, folds)]
    return np.array([labels == fold for labels in partitions for fold in range(min(folds, count))])
