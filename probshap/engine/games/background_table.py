"""Marginal values over a background table, with a Bayesian bootstrap for the posterior."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import NamedTuple

import numpy as np

from probshap.common.arithmetic import ceil_div
from probshap.engine.games.base import Game, Request, Schedule, Values
from probshap.engine.games.runner import Runner
from probshap.predictors import Predictor
from probshap.tables import Training

PREDICTIONS_PER_ROW = 2**20
FEWEST_ROWS = 256
_PIECE = 4096
_REPLICATES = 32
_PROBED_PAIRS = 32


@dataclass(frozen=True)
class StratumRequest(Request):
    """Entries that use only the background rows whose number is `stratum` modulo `strata`.

    The rows keep their weights in the whole table, times `strata`. So the mean of an entry over all
    strata is its ordinary value, in every draw.
    """

    stratum: int = 0
    strata: int = 1


class RowWeights(NamedTuple):
    """Weights on background rows, which are the last axis.

    `plain` gives the plug-in estimate, and each of `shifts` is added to it for one draw. The
    squares of the sums under `contrasts` add up to the variance from sampling the table.
    """

    plain: np.ndarray
    shifts: np.ndarray
    contrasts: np.ndarray


class BackgroundGame(Game):
    """Every coalition takes its absent columns from the same background rows.

    A sample is a background row. Each is predicted once, and every draw only reweights them. A
    table that is too large is sampled without replacement, and that error is counted.
    """

    centred_draws = True

    def __init__(self, training: Training, seed: int) -> None:
        shuffled = training.take(np.random.default_rng(seed).permutation(len(training)))
        self.table, self.weights = np.ascontiguousarray(shuffled.matrix.T), shuffled.weights
        self.most_samples, self.seed, self.clusters = len(training), seed, shuffled.clusters
        # Where each independent unit, a cluster or a row, first occurs.
        self.unit_starts = np.sort(np.unique(shuffled.units, return_index=True)[1])

    def default_samples(self, coalitions: int) -> int:
        return int(min(max(PREDICTIONS_PER_ROW // coalitions, FEWEST_ROWS), self.most_samples))

    def schedule(
        self, weights: np.ndarray, absent: np.ndarray, samples: float, earlier: Schedule | None
    ) -> tuple[np.ndarray, Schedule]:
        count = int(min(samples, self.most_samples))
        schedule = earlier or Schedule(self.replicates(count), count, count * len(absent))
        return np.full(len(absent), count), schedule

    def replicates(self, count: int) -> int:
        """How many subsets measure the error from using only `count` of the rows."""
        return 0 if count == self.most_samples else min(_REPLICATES, count)

    def row_weights(self, count: int, draws: np.ndarray | None) -> RowWeights:
        """The weights that `evaluate` and `finish` together put on the first `count` rows."""
        plain = self.weights[:count] / self.weights[:count].sum()
        shifts, contrasts = [], []
        for piece in _pieces(0, count, count):
            shifts.append(self._shifts(piece, draws) * plain[piece].sum())
            contrasts.append(self._contrasts(piece, self.replicates(count)) * plain[piece].sum())
        shift_factor, noise_factor = self._sample_corrections(np.array(count))
        return RowWeights(
            plain, np.hstack(shifts) * shift_factor, np.hstack(contrasts) * noise_factor
        )

    def predictions(self, request: Request, predictor: Predictor) -> int:
        versions = 1 if predictor.draws is None else min(request.draw_count, predictor.draws)
        counts = request.stop - request.start
        if isinstance(request, StratumRequest):
            counts = ceil_div(counts - request.stratum, request.strata)
        return int(counts.sum()) * versions

    def evaluate(
        self, predictor: Predictor, rows: np.ndarray, request: Request, runner: Runner
    ) -> Values:
        axes = (len(rows), len(predictor.outputs))
        values = Values(
            np.zeros((*axes, 2 * request.draw_count, len(request))),
            np.zeros((*axes, request.schedule.replicates, len(request))),
            np.zeros(len(request)),
        )
        for start, stop in np.unique(np.c_[request.start, request.stop], axis=0):
            where = np.flatnonzero((request.start == start) & (request.stop == stop))
            for piece in _pieces(start, stop, request.schedule.block):
                values.add(where, self._piece(predictor, rows, request.take(where), piece, runner))
        return values

    def interactions(self, predictor: Predictor, membership: np.ndarray) -> np.ndarray:
        """Swapping a player between two rows changes their sum only through its interactions."""
        first = self.table[:, :_PROBED_PAIRS]
        pairs = np.stack([first, np.roll(first, 1, axis=1)], axis=1)

        def total(swapped: np.ndarray) -> np.ndarray:
            samples = np.where(swapped[:, None, None], pairs[:, ::-1], pairs)
            outputs = predictor.predict(samples.reshape(len(samples), -1))
            return outputs.reshape(2, -1).sum(axis=0)

        plain = total(np.zeros(len(pairs), dtype=bool))
        return np.array([np.square(total(swapped) - plain).mean() for swapped in membership])

    def finish(self, values: Values, counts: np.ndarray) -> Values:
        plain, shift = values.mean[:, :, 0::2], values.mean[:, :, 1::2]
        shift_factor, noise_factor = self._sample_corrections(counts)
        return Values(plain + shift * shift_factor, values.noise * noise_factor, values.mass)

    def _sample_corrections(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Factors on the bootstrap's shifts and on the noise, if only `counts` rows are used.

        The first narrows the bootstrap of a sample to that of the whole table. The second is the
        finite population correction.
        """
        units = np.searchsorted(self.unit_starts, counts)
        narrowing = np.sqrt((units + 1) / (len(self.unit_starts) + 1))
        return narrowing, np.sqrt(1 - counts / self.most_samples)

    def _piece(
        self,
        predictor: Predictor,
        rows: np.ndarray,
        request: Request,
        piece: np.ndarray,
        runner: Runner,
    ) -> Values:
        """The values under some background rows: for each draw, a plain mean and a shift."""
        draws, replicates = 2 * request.draw_count, request.schedule.replicates
        mixing = np.vstack([self._bootstrap(piece, request), self._contrasts(piece, replicates)])
        mixed = np.zeros((len(rows), len(predictor.outputs), len(mixing), len(request)))
        average = len(mixing) == 2 and request.draws is None and np.ptp(self.weights[piece]) == 0
        mass = np.full(len(request), self.weights[piece].sum())
        if isinstance(request, StratumRequest):
            kept = piece % request.strata == request.stratum
            piece, mixing, average = piece[kept], mixing[:, kept] * request.strata, False
        background = np.ascontiguousarray(self.table[:, piece])
        watched = runner.watch(predictor)

        def work(version: int, mixing: np.ndarray, item: tuple[slice, slice]) -> None:
            some, which = item
            outputs = watched.over_background(
                rows[some], request.shown[which], background, average, version
            ).transpose(0, 3, 2, 1)
            mixed[some, :, :, which] += outputs * [[1], [0]] if average else mixing @ outputs

        pairs_per_call = max(predictor.background_batch(average) // len(piece), 1)
        rows_per_call = max(pairs_per_call // len(request), 1)
        items = [
            np.s_[i : i + rows_per_call, c : c + pairs_per_call]
            for i in range(0, len(rows), rows_per_call)
            for c in range(0, len(request), pairs_per_call)
        ]
        versions = request.versions(predictor)
        for version in np.unique(versions):
            uses_version = np.repeat(versions == version, 2)
            share = np.concatenate([uses_version, np.full(replicates, uses_version.mean())])
            runner.run(
                partial(work, int(version), mixing * share[:, None]), items, predictor.threadsafe
            )
        return Values(mixed[:, :, :draws], mixed[:, :, draws:], mass)

    def _bootstrap(self, piece: np.ndarray, request: Request) -> np.ndarray:
        """For each draw, the plain weights and then a Dirichlet draw's centred shift of them."""
        plain = self.weights[piece] / self.weights[piece].sum()
        weights = np.tile(plain, (2 * request.draw_count, 1))
        weights[1::2] = self._shifts(piece, request.feature_draws)
        return weights

    def _shifts(self, piece: np.ndarray, draws: np.ndarray | None) -> np.ndarray:
        """Each draw's Dirichlet weights less their mean over the draws; zeros for a plug-in."""
        if draws is None:
            return np.zeros((1, len(piece)))
        plain = self.weights[piece] / self.weights[piece].sum()
        drawn = plain * self._exponentials(piece, draws.max() + 1)[draws]
        drawn /= drawn.sum(axis=1, keepdims=True)
        return drawn - drawn.mean(axis=0)

    def _exponentials(self, piece: np.ndarray, draws: int) -> np.ndarray:
        """Exponential numbers (draws, rows), which are equal for all rows of a cluster."""
        if self.clusters is None:
            return np.random.default_rng([self.seed, piece[0]]).exponential(
                size=(draws, len(piece))
            )
        rng = np.random.default_rng([self.seed, 0])
        return rng.exponential(size=(draws, len(self.unit_starts)))[:, self.clusters[piece]]

    def _contrasts(self, piece: np.ndarray, replicates: int) -> np.ndarray:
        """Weights (replicates, rows) that give each subset's deviation from the mean of all."""
        plain = self.weights[piece] / self.weights[piece].sum()
        subsets = plain * (piece % max(replicates, 1) == np.arange(replicates)[:, None])
        inflation = np.sqrt(replicates / max(replicates - 1, 1))
        return (subsets - subsets.sum(axis=1, keepdims=True) * plain) * inflation


def _pieces(start: int, stop: int, block: int) -> Iterator[np.ndarray]:
    """The rows' numbers, cut at fixed places so that all coalitions get the same weights."""
    for first in range(start, stop, block):
        rows = np.arange(first, min(first + block, stop))
        yield from np.array_split(rows, math.ceil(len(rows) / _PIECE))
