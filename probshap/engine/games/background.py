"""Marginal values on a table's own rows, with a Bayesian bootstrap for the posterior."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from probshap.engine.games.base import Game, Request, Schedule, Values
from probshap.engine.games.metering import Meter
from probshap.predictors import Predictor
from probshap.tables import Training

PREDICTIONS_PER_ROW = 2**20
FEWEST_ROWS = 256
_PIECE = 4096
_REPLICATES = 32
_PROBED_PAIRS = 32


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
        self.firsts = np.sort(np.unique(shuffled.units, return_index=True)[1])

    def default_samples(self, coalitions: int) -> int:
        return int(min(max(PREDICTIONS_PER_ROW // coalitions, FEWEST_ROWS), self.most_samples))

    def schedule(
        self, weights: np.ndarray, absent: np.ndarray, samples: float, earlier: Schedule | None
    ) -> tuple[np.ndarray, Schedule]:
        count = int(min(samples, self.most_samples))
        replicates = 0 if count == self.most_samples else min(_REPLICATES, count)
        return np.full(len(absent), count), earlier or Schedule(
            replicates, count, count * len(absent)
        )

    def predictions(self, request: Request, predictor: Predictor) -> int:
        versions = 1 if predictor.draws is None else min(request.draw_count, predictor.draws)
        return int((request.stop - request.start).sum()) * versions

    def evaluate(
        self, predictor: Predictor, rows: np.ndarray, request: Request, meter: Meter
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
                values.add(where, self._piece(predictor, rows, request.take(where), piece, meter))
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
        """A sample of the table bootstraps too widely, and misses less as it nears the whole."""
        plain, shift = values.mean[:, :, 0::2], values.mean[:, :, 1::2]
        units = np.searchsorted(self.firsts, counts)
        mean = plain + shift * np.sqrt((units + 1) / (len(self.firsts) + 1))
        return Values(mean, values.noise * np.sqrt(1 - counts / self.most_samples), values.mass)

    def _piece(
        self,
        predictor: Predictor,
        rows: np.ndarray,
        request: Request,
        piece: np.ndarray,
        meter: Meter,
    ) -> Values:
        """The values under some background rows: for each draw, a plain mean and a shift."""
        draws, replicates = 2 * request.draw_count, request.schedule.replicates
        mixing = np.vstack([self._bootstrap(piece, request), self._contrasts(piece, replicates)])
        mixed = np.zeros((len(rows), len(predictor.outputs), len(mixing), len(request)))
        background = np.ascontiguousarray(self.table[:, piece])
        average = len(mixing) == 2 and request.draws is None and np.ptp(self.weights[piece]) == 0
        watched = meter.watch(predictor)

        def work(version: int, mixing: np.ndarray, item: tuple[slice, slice]) -> None:
            some, which = item
            outputs = watched.over_background(
                rows[some], request.shown[which], background, average, version
            ).transpose(0, 3, 2, 1)
            mixed[some, :, :, which] += outputs * [[1], [0]] if average else mixing @ outputs

        room = max(predictor.background_batch(average) // len(piece), 1)
        tall = max(room // len(request), 1)
        items = [
            np.s_[i : i + tall, c : c + room]
            for i in range(0, len(rows), tall)
            for c in range(0, len(request), room)
        ]
        versions = request.versions(predictor)
        for version in np.unique(versions):
            own = np.repeat(versions == version, 2)
            share = np.concatenate([own, np.full(replicates, own.mean())])
            meter.run(
                partial(work, int(version), mixing * share[:, None]), items, predictor.threadsafe
            )
        mass = np.full(len(request), self.weights[piece].sum())
        return Values(mixed[:, :, :draws], mixed[:, :, draws:], mass)

    def _bootstrap(self, piece: np.ndarray, request: Request) -> np.ndarray:
        """For each draw, the plain weights and then a Dirichlet draw's centred shift of them."""
        plain = self.weights[piece] / self.weights[piece].sum()
        weights = np.tile([plain, 0 * plain], (request.draw_count, 1))
        if (draws := request.feature_draws) is not None:
            drawn = plain * self._exponentials(piece, draws.max() + 1)[draws]
            drawn /= drawn.sum(axis=1, keepdims=True)
            weights[1::2] = drawn - drawn.mean(axis=0)
        return weights

    def _exponentials(self, piece: np.ndarray, draws: int) -> np.ndarray:
        """(draws, rows). The rows of a cluster share theirs, in whichever piece they lie."""
        if self.clusters is None:
            return np.random.default_rng([self.seed, piece[0]]).exponential(
                size=(draws, len(piece))
            )
        each = np.random.default_rng([self.seed, 0]).exponential(size=(draws, len(self.firsts)))
        return each[:, self.clusters[piece]]

    def _contrasts(self, piece: np.ndarray, replicates: int) -> np.ndarray:
        """Weights (replicates, rows) that give each subset's deviation from the mean of all."""
        plain = self.weights[piece] / self.weights[piece].sum()
        subsets = plain * (piece % max(replicates, 1) == np.arange(replicates)[:, None])
        inflation = np.sqrt(replicates / max(replicates - 1, 1))
        return (subsets - subsets.sum(axis=1, keepdims=True) * plain) * inflation


def _pieces(start: int, stop: int, block: int) -> Iterator[np.ndarray]:
    """Cut at fixed places, so that every coalition is bootstrapped with the same weights."""
    for first in range(start, stop, block):
        rows = np.arange(first, min(first + block, stop))
        yield from np.array_split(rows, -(-len(rows) // _PIECE))
