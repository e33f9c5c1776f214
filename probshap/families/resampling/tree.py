"""Training rows from the same leaf of trees that are grown for each mask."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri
from scipy.stats import rankdata

from probshap.common.checks import require_count, require_flag, require_share
from probshap.families.base import FeatureModel, require_rows
from probshap.families.resampling.base import CopiedRows
from probshap.families.resampling.conditional_trees import Forest, TreeData, descend, grow
from probshap.families.resampling.weighted_row_sampling import MaskGroup, pick_in_groups
from probshap.tables import Training

# The trees of a larger table share its rows out, instead of each taking half.
_ROWS_PER_TREE = 2048


@dataclass(frozen=True, kw_only=True)
class TreeFamily:
    """Absent columns come from training rows in the same leaf of a conditional tree.

    The trees split on the given columns while that tells something about the mean or the spread
    of an absent one. They are grown when a mask is first met, each on a share of the rows. A
    posterior draw resamples the trees, and reweights the rows.

    Parameters
    ----------
    trees
        How many trees each mask has, rounded up so that all rows are used equally often.
    leaf
        The fewest rows in a leaf.
    level
        The significance level that a split must reach, allowing for the number of columns.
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


class LeafRows(CopiedRows):
    name = "tree"

    def __init__(self, training: Training, family: TreeFamily, seed: int) -> None:
        super().__init__(training, family.shift)
        self.family = family
        embedding = self.lineup.embedding
        self.nominal = embedding.nominal
        # A blank sorts after all numbers. A tied value stands in the middle of its ranks.
        self.cells = np.ascontiguousarray(np.nan_to_num(self.table.T, nan=np.inf))
        ranks = 2 * rankdata(self.cells, axis=1)
        codes = rankdata(self.cells, "dense", axis=1) - 1
        self.ranks = np.where(self.nominal[:, None], codes, ranks).astype(np.int32)
        spreads = np.abs(ranks[embedding.numeric].T / len(training) - 1)
        responses = np.hstack([self.lineup.points, spreads])
        self.responses = (responses - responses.mean(axis=0)).astype(np.float32)
        self.owner = np.concatenate([embedding.owner, embedding.numeric])
        self.shares = _share_out(len(training), family.trees, seed)

    def smoothing(self, rng: np.random.Generator | None) -> np.ndarray:
        """The trees' weights. A draw takes as many trees as hold one table's worth of rows."""
        even = np.full(len(self.shares), 1 / len(self.shares))
        parts = len(self.shares) // self.shares[:, 0].sum()
        return even if rng is None else rng.multinomial(parts, even) / parts

    def pick(self, batch: MaskGroup, smoothing: np.ndarray) -> None:
        forest = self.cache.get(batch.key, lambda: self._grow(batch.given, batch.wanted))
        edges = np.cumulative_sum(smoothing, axis=1, dtype=float, include_initial=True)
        edges = edges if len(batch.given) else edges[:, [0, -1]].copy()
        pick_in_groups(batch, *descend(forest, batch, edges), forest.start, forest.rows, False)

    def _grow(self, given: np.ndarray, wanted: np.ndarray) -> Forest:
        responses = np.ascontiguousarray(self.responses[:, np.isin(self.owner, wanted)])
        sample = TreeData(
            self.cells[given], self.ranks[given], self.nominal[given], responses, self.weights
        )
        order = np.argsort(self.lineup.places(given, wanted), kind="stable").astype(np.int32)
        shares = [order[share[order]] for share in self.shares] if len(given) else [order]
        bounds = np.cumulative_sum(list(map(len, shares)), include_initial=True)
        bar = chdtri(1, self.family.level / max(len(given) * len(wanted), 1))
        return grow(sample, np.concatenate(shares), bounds, self.family.leaf, bar)


def _share_out(count: int, trees: int, seed: int) -> np.ndarray:
    """A mask of trees by rows."""
    parts, rng = min(trees, max(2, -(-count // _ROWS_PER_TREE))), np.random.default_rng(seed)
    deals = [rng.permutation(count) % parts for _ in range(0, trees, parts)]
    return np.array([deal == part for deal in deals for part in range(min(parts, count))])
