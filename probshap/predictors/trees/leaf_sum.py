"""A model whose outputs are sums of leaf values, and the cost of solving its leaves' games."""

import math
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from probshap.predictors.trees.by_patterns import MOST_PLAYERS_ON_PATH
from probshap.predictors.trees.ensemble import Ensemble
from probshap.predictors.trees.leaf_games import LeafGames, Targets, beta_table, quantities_on_path
from probshap.predictors.trees.traversal import Nodes, find_directions

_PROFILED_NODES = 2**14
_TYPICAL_ROWS = 256  # The work that a call's rows share is counted as spread over this many.


@dataclass(frozen=True)
class LeafSum:
    """Trees whose leaves hold the explained outputs, up to a constant.

    `roots` leaves out the trees that add only a constant, and `sources` has the encoded column
    that each of the model's inputs comes from. It has -1 for an input that is the same in all rows,
    whose role in a game then makes no difference.
    """

    nodes: Nodes
    leaf_values: np.ndarray
    roots: np.ndarray
    depth: int
    splits: int
    sources: np.ndarray

    @classmethod
    def of(cls, ensemble: Ensemble, slopes: np.ndarray, sources: np.ndarray) -> "LeafSum":
        """`slopes` (outputs, margins) maps the ensemble's margins to the outputs."""
        sizes = np.diff(ensemble.roots, append=len(ensemble.left))
        targets, width = np.repeat(ensemble.targets, sizes), ensemble.values.shape[1]
        values = np.zeros((len(targets), len(slopes)))
        for target in np.unique(ensemble.targets):
            nodes = targets == target
            values[nodes] = ensemble.values[nodes] @ slopes[:, target : target + width].T
        kept = np.logical_or.reduceat(values.any(axis=1), ensemble.roots) & (sizes > 1)
        roots, splits = ensemble.roots[kept].astype(np.int64), int((sizes[kept] // 2).sum())
        return cls(Nodes.of(ensemble), values, roots, int(ensemble.depth.max()), splits, sources)

    def games(self, roles: np.ndarray, targets: Targets) -> LeafGames:
        """`roles` has the role of each encoded column."""
        by_input = roles[self.sources].astype(np.int64)
        beta = beta_table(self.depth + 1)
        return LeafGames(self.nodes, self.leaf_values, by_input, beta, targets)

    def profile(self, players: np.ndarray, cells: np.ndarray) -> "Profile":
        """Follow a few background rows (inputs, rows) down every branch of some of the trees.

        `players` has each encoded column's player.
        """
        nodes = self.roots[:: math.ceil(2 * self.splits / _PROFILED_NODES) or 1]
        scale, records = len(self.roots) / max(len(nodes), 1), self.nodes.records
        failed, path = np.zeros((len(nodes), cells.shape[1]), np.int64), np.zeros_like(nodes)
        patterns, levels = np.ones(len(nodes)), []
        for _ in range(self.depth + 1):
            left = records["left"][nodes].astype(np.int64)
            reached = (failed & np.roll(failed, 1, axis=1) == 0).mean(axis=1)
            levels.append((left == nodes, np.bitwise_count(path).astype(float), patterns, reached))
            nodes, left, failed, path, patterns = (
                array[left != nodes] for array in (nodes, left, failed, path, patterns)
            )
            right, inputs = np.empty(failed.shape, dtype=bool), np.empty_like(nodes)
            find_directions(self.nodes, nodes, cells, right, inputs)
            bit = 1 << players[self.sources[inputs]] % MOST_PLAYERS_ON_PATH
            # A new player doubles the patterns if it splits the rows evenly, and otherwise less.
            share = right.mean(axis=1)
            patterns = patterns * np.where(path & bit, 1, 1 + 2 * np.sqrt(share * (1 - share)))
            failed = np.vstack([failed | right * bit[:, None], failed | ~right * bit[:, None]])
            nodes, path, patterns = (
                np.r_[left, left + 1],
                np.tile(path | bit, 2),
                np.tile(patterns, 2),
            )
        fits = min(self.depth, players.max() + 1) <= MOST_PLAYERS_ON_PATH
        is_leaf, width, patterns, reached = map(np.concatenate, zip(*levels, strict=True))
        return Profile(is_leaf, width, patterns, reached, scale, fits)


class Profile(NamedTuple):
    """Figures for the nodes of some trees, from which the work for one explained row is counted.

    The counts are scaled so that a step takes about a nanosecond.

    Attributes
    ----------
    is_leaf, width
        Whether the node is a leaf, and how many players are on its path.
    patterns
        About how many patterns an unlimited number of rows would have there.
    reached
        The share of pairs of rows that reach it under some coalition.
    scale
        How many trees each profiled tree stands for.
    fits_masks
        Whether the players of every path fit in one mask.
    """

    is_leaf: np.ndarray
    width: np.ndarray
    patterns: np.ndarray
    reached: np.ndarray
    scale: float
    fits_masks: bool

    def steps_by_patterns(self, kind: int, samples: int, weightings: int) -> float:
        if not self.fits_masks:
            return np.inf
        width, patterns = self.width[self.is_leaf], self.patterns[self.is_leaf]
        line = _steps_per_line(weightings)
        pairs = np.minimum(patterns, samples) * np.minimum(patterns, _TYPICAL_ROWS)
        solving = pairs * (1 + 0.75**width * (8 + line * quantities_on_path(kind, width * 2 / 3)))
        shared = self.scale * float(solving.sum()) + self.steps_for_background(samples, weightings)
        each = 1.5 + line * quantities_on_path(kind, width)
        return shared / _TYPICAL_ROWS + self.scale * float(each.sum())

    def steps_for_background(self, samples: int, weightings: int) -> float:
        """To add up the background's weights by pattern, which even a single row needs."""
        return self.scale * int(self.is_leaf.sum()) * samples * (1.5 + _steps_per_line(weightings))

    def steps_by_pairs(self, kind: int, samples: int, weightings: int) -> float:
        terms = quantities_on_path(kind, self.width / 2) * self.is_leaf
        visits = samples * self.reached
        lists = np.minimum(visits, self.patterns)
        steps = visits * (4 + (terms if weightings > 1 else 0)) + lists * (25 + 2 * terms)
        return self.scale * float(steps.sum())

    def steps_to_predict(self) -> float:
        """For one sample, by the faster of the two kernels that predict."""
        by_depth = 3 * self.width[self.is_leaf].mean() * (self.width == 0).sum()
        return self.scale * min(len(self.is_leaf) / 200, float(by_depth))


def _steps_per_line(weightings: int) -> float:
    """To add one line of a table to another."""
    return 0.5 + weightings / 6
