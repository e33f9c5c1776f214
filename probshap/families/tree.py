"""Training rows from the same leaf of trees that are grown for each mask."""

from dataclasses import dataclass

import numpy as np
from scipy.special import chdtri
from scipy.stats import rankdata

from probshap.checks import require_count, require_share
from probshap.families.base import FeatureModel, require_rows
from probshap.families.embedding import Embedding, along_main_axis
from probshap.families.growing import Forest, Sample, descend, grow
from probshap.families.picking import Batch, RowPicker, pick_in_groups
from probshap.tables import Training

# The trees of a larger table share its rows out, instead of each taking half.
_ROWS_PER_TREE = 2048


@dataclass(frozen=True, kw_only=True)
class TreeFamily:
    """Absent columns come from training rows in the same leaf of a conditional tree.

    The trees split on the given columns while that tells something about the mean or the spread
    of an absent one. They are grown when a mask is first met, each on a share of the rows.

    Parameters
    ----------
    trees
        How many trees each mask has, rounded up so that all rows are used equally often.
    leaf
        The fewest rows in a leaf.
    level
        The significance level that a split must reach, allowing for the number of columns.

    Examples
    --------
    >>> import numpy as np, probshap as ps
    >>> ps.fit(np.random.default_rng(0).normal(size=(100, 3)), TreeFamily(trees=1, leaf=7))
    <FeatureModel 'tree' over 3 columns, Bayesian bootstrap posterior>
    """

    trees: int = 8
    leaf: int = 5
    level: float = 0.05

    def __post_init__(self) -> None:
        require_count("trees", self.trees)
        require_count("leaf", self.leaf)
        require_share("level", self.level)

    def fit(self, training: Training, seed: int) -> FeatureModel:
        require_rows(training)
        return LeafRows(along_main_axis(training), self, seed)


class LeafRows(RowPicker):
    name = "tree"

    def __init__(self, training: Training, family: TreeFamily, seed: int) -> None:
        super().__init__(training.schema, training.matrix, training.weights)
        self.family = family
        embedding = Embedding(training, most_levels=12)
        self.nominal = embedding.nominal
        # A blank sorts after all numbers. A tied value stands in the middle of its ranks.
        self.cells = np.ascontiguousarray(np.nan_to_num(self.table.T, nan=np.inf))
        ranks = 2 * rankdata(self.cells, axis=1)
        codes = rankdata(self.cells, "dense", axis=1) - 1
        self.ranks = np.where(self.nominal[:, None], codes, ranks).astype(np.int32)
        spreads = np.abs(ranks[embedding.numeric].T / len(training) - 1)
        responses = np.hstack([embedding(self.table), spreads])
        self.responses = (responses - responses.mean(axis=0)).astype(np.float32)
        self.owner = np.concatenate([embedding.owner, embedding.numeric])
        self.rows, self.bounds = _share_out(len(training), family.trees, seed)

    def pick(self, given: tuple[int, ...], wanted: tuple[int, ...], batch: Batch) -> None:
        wanted = wanted if given else ()
        forest = self.memo.get((given, wanted), lambda: self._grow(list(given), list(wanted)))
        pick_in_groups(batch, *descend(forest, batch), forest.start, forest.rows, False)

    def _grow(self, given: list[int], wanted: list[int]) -> Forest:
        responses = np.ascontiguousarray(self.responses[:, np.isin(self.owner, wanted)])
        sample = Sample(
            self.cells[given], self.ranks[given], self.nominal[given], responses, self.weights
        )
        rows, bounds = (self.rows, self.bounds) if given else _share_out(len(self.table), 1, 0)
        bar = chdtri(1, self.family.level / max(len(given) * len(wanted), 1))
        return grow(sample, rows.copy(), bounds, self.family.leaf, bar)


def _share_out(count: int, trees: int, seed: int) -> tuple[np.ndarray, np.ndarray]:
    """Each tree's rows in order, one tree after another, and where each tree's begin."""
    parts, rng = min(trees, max(2, -(-count // _ROWS_PER_TREE))), np.random.default_rng(seed)
    shares = [
        np.sort(share)
        for _ in range(0, trees, parts)
        for share in np.array_split(rng.permutation(count), parts)
    ]
    bounds = np.cumulative_sum(list(map(len, shares)), include_initial=True)
    return np.concatenate(shares).astype(np.int32), bounds
