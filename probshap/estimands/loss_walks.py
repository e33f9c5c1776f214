"""How much each player lowers the loss of a batch of rows, along random orders of the players."""

from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from probshap.common.arithmetic import any_linked
from probshap.engine import Case, RowSet
from probshap.engine.games import Game, Request, Runner, SampledGame, Schedule
from probshap.engine.games.base import Diagnostics, versions, worst
from probshap.estimands.losses import Loss
from probshap.predictors import Predictor
from probshap.weights import walk_design

# A second difference steps this share of the way to a replicate, so probabilities stay above zero.
_STEP = 0.5
_REWEIGHTED_ROWS = 128


class LossBatch(NamedTuple):
    """Rows that share their orders and random numbers, for which `key` is the seed.

    `samples` is the number in each of two replicates. `draws` is None for the plug-in estimate.
    """

    key: int
    rows: np.ndarray
    case: Case
    draws: np.ndarray | None
    orders: int
    samples: int


@dataclass(eq=False)
class LossWalks:
    """Evaluates batches, and keeps the worst `diagnostics` of their sampler."""

    rows: RowSet
    membership: np.ndarray
    predictor: Predictor
    loss: Loss
    frozen: bool
    seed: int
    runner: Runner
    diagnostics: Diagnostics

    def __call__(self, batch: LossBatch) -> np.ndarray:
        """Each row's Shapley values of the loss: (rows, draws, players)."""
        players, live = len(self.membership), self.rows.live.any(axis=0)
        found = np.zeros((len(batch.rows), 1 if batch.draws is None else len(batch.draws), players))
        if not live.any():
            return found
        before = batch.case.before
        before = np.zeros((players, players), bool) if before is None else before
        design = walk_design(before, live, batch.orders, [self.seed, batch.key])
        shown = any_linked(design.coalitions[:-1], self.membership)
        unseen = self.rows.unseen[batch.rows]
        for pattern, members in RowSet(unseen, unseen[:, :0], unseen).by_pattern():
            rows = batch.rows[members]
            request = self._request(batch, shown, np.array(pattern.unseen))
            others = self._losses(batch.case.game, rows, request, len(request) // len(shown))
            full = self.loss(rows, self.predict(rows, batch.draws))[..., None]
            found[members] = -np.concatenate([others, full], axis=-1) @ design.weights.T
        return found

    def predict(self, rows: np.ndarray, draws: np.ndarray | None) -> np.ndarray:
        """The model's own predictions for the rows at these positions: (rows, outputs, draws)."""
        used, which = np.unique(versions(self.predictor, draws), return_inverse=True)
        columns = np.ascontiguousarray(self.rows.matrix[rows].T)
        return np.dstack([self.predictor.predict(columns, int(v)) for v in used])[:, :, which]

    def _losses(
        self, game: Game, rows: np.ndarray, request: Request, replicates: int
    ) -> np.ndarray:
        """The loss of each coalition's value, without the bias from noise: (rows, draws, entries).

        Noise adds about half its variance times the loss's curvature. The gap between two
        independent replicates estimates the variance, and a second difference the curvature.
        """
        values = game.evaluate(self.predictor, self.rows.matrix[rows], request, self.runner)
        values = game.finish(values, request.stop - request.start)
        figures = {name: by_row.max(keepdims=True) for name, by_row in values.diagnostics.items()}
        self.diagnostics = worst([self.diagnostics, figures])
        if replicates == 1:
            return self.loss(rows, values.mean)
        (first, second), masses = np.split(values.mean, 2, axis=-1), np.split(values.mass, 2)
        gap, share = first - second, masses[0] / (masses[0] + masses[1])
        mean = second + share * gap
        step = _STEP * np.minimum(share, 1 - share)
        loss, above, below = (self.loss(rows, mean + sign * step * gap) for sign in (0, 1, -1))
        return loss - (above + below - 2 * loss) / np.square(step) / 8

    def _request(self, batch: LossBatch, shown: np.ndarray, unseen: np.ndarray) -> Request:
        """All of an order's coalitions use the same samples, so most of their noise cancels."""
        start, stop = self._spans(batch)
        length, replicates = len(shown) // batch.orders, len(start) // batch.orders
        labels = np.c_[np.full(len(start), batch.key), np.arange(len(start))].astype("<u4")
        shown, block = np.tile(shown, (replicates, 1)), int((stop - start).max())
        repeats = int(isinstance(batch.case.game, SampledGame))
        request = Request.of(
            shown, unseen, stop.repeat(length), Schedule(repeats, block, block * len(shown))
        )
        return replace(
            request,
            streams=labels.view(np.uint8).repeat(length, axis=0),
            start=start.repeat(length),
            draws=batch.draws,
            frozen=self.frozen,
        )

    def _spans(self, batch: LossBatch) -> tuple[np.ndarray, np.ndarray]:
        """Where the samples of each order start and stop, for one replicate after the other."""
        game, orders = batch.case.game, batch.orders
        if isinstance(game, SampledGame):
            count = max(batch.samples, game.sampler.least_block)
            return np.zeros(2 * orders, int), np.full(2 * orders, count)
        size = int(game.most_samples)
        if batch.draws is not None and len(batch.draws) > 1:
            # Draws must reweight the same rows in every batch, or they would average out.
            count = _REWEIGHTED_ROWS if self.predictor.draws is None else _REWEIGHTED_ROWS // 4
            return np.zeros(orders, int), np.full(orders, min(size, max(count, 2 * batch.samples)))
        if size <= 2 * batch.samples:
            return np.zeros(orders, int), np.full(orders, size)
        edges = np.linspace(0, size, size // batch.samples + 1).round().astype(int)
        rng = np.random.default_rng([self.seed, batch.key])
        pieces = rng.integers(len(edges) - 1, size=(2, orders // 2)).repeat(2, axis=1).ravel()
        return edges[pieces], edges[pieces + 1]
