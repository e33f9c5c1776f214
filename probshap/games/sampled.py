"""Coalition values as means of the predictor over a program's samples."""

import threading
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from typing import Any

import jax
import numpy as np

from probshap.common.checks import listing
from probshap.common.precision import float64
from probshap.families.base import Params, repeat
from probshap.games import allocation
from probshap.games.base import Game, Request, Schedule, Values
from probshap.games.chunks import Chunk, Inputs, Shape, Slots
from probshap.games.compiled import predict_chunk, sample_chunk
from probshap.games.metering import Meter
from probshap.games.staging import Staged
from probshap.predictors import Predictor
from probshap.programs import ChainProgram, Source
from probshap.programs.handlers import TRACING


class SampledGame(Game):
    """Runs a source under each coalition's intervention, on randomised Sobol numbers."""

    def __init__(self, source: Source, seed: int) -> None:
        self.source, self.seed = source, seed
        self._staged: dict[Any, Staged] = {}
        self._drawn: tuple[int, Params] = (0, None)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.source, self.seed)

    def default_samples(self, coalitions: int, posterior: bool) -> int:
        samples = allocation.default_samples(coalitions, posterior)
        if posterior and samples <= 32:
            return max(int(samples * self.source.features.effort), min(samples, 8))
        return samples

    def schedule(
        self,
        weights: np.ndarray,
        absent: np.ndarray,
        samples: int,
        posterior: bool,
        earlier: Schedule | None,
    ) -> tuple[np.ndarray, Schedule]:
        least = self.source.least_block
        return allocation.allocate(weights, absent, samples, posterior, least, earlier)

    def evaluate(
        self, predictor: Predictor, rows: np.ndarray, request: Request, meter: Meter
    ) -> Values:
        return _Evaluation(self, predictor, rows, request, meter).run()

    def peek(self, predictor: Predictor, rows: np.ndarray, request: Request, most: int) -> Any:
        """Up to `most` of each coalition's first samples: (rows, columns, coalitions, samples).

        They come from the program that `evaluate` compiled for this request.
        """
        shape = self.shape(request, _by_draw(predictor))
        draws = None if request.draws is None else request.draws[: shape.draws]
        stop, schedule = 0 * request.stop + shape.block, replace(request.schedule, replicates=2)
        request = replace(request, stop=stop, draws=draws, schedule=schedule)
        slots, params = Slots(request, self.source, shape, self.seed), self.parameters(request)

        def samples(chunk: Chunk) -> np.ndarray:
            inputs = slots.inputs(chunk, params, request.versions(predictor))
            tiles = (out for _, out, _ in self.staged(shape, inputs).over(inputs, rows))
            flat = (
                t[:, :, : len(chunk.slots)].reshape(*t.shape[:2], len(chunk.slots), -1)
                for t in tiles
            )
            return np.concatenate([tile[..., :most].copy() for tile in flat])

        return np.concatenate([samples(chunk) for chunk in slots.chunks()], axis=2)

    def inert(self, membership: np.ndarray) -> np.ndarray:
        if not isinstance(self.source, ChainProgram):
            return super().inert(membership)
        inert = np.ones(len(membership), dtype=bool)
        for step in self.source.steps:
            informing = step.parents if step.confounded else step.parents + step.columns
            inert &= membership[:, step.columns].all(axis=1) | ~membership[:, informing].any(axis=1)
        return inert

    def shape(self, request: Request, by_draw: bool) -> Shape:
        """The one shape of a request's chunks."""
        return Shape.of(request, self.source, by_draw)

    def parameters(self, request: Request) -> Params:
        """The feature model's parameters for each of a request's draws."""
        features, draws = self.source.features, request.feature_draws
        with TRACING, float64():
            if draws is None:
                return repeat(features.plug_in(), request.draw_count)
            if (count := int(draws.max()) + 1) > self._drawn[0]:
                self._drawn = count, jax.tree.map(np.asarray, features.draws(count, self.seed))
            return jax.tree.map(lambda leaf: leaf[draws], self._drawn[1])

    def staged(self, shape: Shape, inputs: Inputs, traced: Any = None) -> Staged:
        """The compiled program for chunks of this shape, with a JAX predictor inside if given."""
        leaves, structure = jax.tree.flatten(inputs.params)
        key = (shape, traced, structure, tuple((leaf.shape, leaf.dtype) for leaf in leaves))
        with TRACING:
            if key not in self._staged:
                function = sample_chunk if traced is None else partial(predict_chunk, traced)
                rows = np.zeros((shape.rows, inputs.shown.shape[1]))
                self._staged[key] = Staged(partial(function, self.source, shape), inputs, rows)
            return self._staged[key]


def _by_draw(predictor: Predictor) -> bool:
    """Whether each draw's samples go to another model."""
    return predictor.draws is not None and predictor.traced is None


class _Evaluation:
    """One request's work, and the sums that its chunks add to."""

    def __init__(
        self,
        game: SampledGame,
        predictor: Predictor,
        rows: np.ndarray,
        request: Request,
        meter: Meter,
    ) -> None:
        self.game, self.predictor, self.rows = game, predictor, rows
        self.request, self.meter = request, meter
        self.watched = meter.watch(predictor)
        self.shape = game.shape(request, _by_draw(predictor))
        self.slots = Slots(request, game.source, self.shape, game.seed)
        self.params, self.versions = game.parameters(request), request.versions(predictor)
        cells = len(request) * request.schedule.replicates // 2
        self.sums = np.zeros((len(rows), len(predictor.outputs), request.draw_count, 2, cells))
        self.diagnostics: dict[str, np.ndarray] = {}
        self.lock = threading.Lock()

    def run(self) -> Values:
        chunks, request = self.slots.chunks(), self.request
        parallel = self.predictor.threadsafe or self.predictor.traced is not None
        # With few chunks, threads share out the rows as well.
        shares = self.meter.threads if parallel and len(chunks) < 4 * self.meter.threads else 1
        size = -(-len(self.rows) // (shares * self.shape.rows)) * self.shape.rows
        spans = [range(len(self.rows))[i : i + size] for i in range(0, len(self.rows), size)]
        self.meter.run(self._work, [(chunk, span) for chunk in chunks for span in spans], parallel)

        counts = request.stop - request.start
        sums = self.sums.reshape(*self.sums.shape[:4], len(request), -1)
        sums = np.moveaxis(sums, -1, 3).reshape(*sums.shape[:3], -1, len(request))
        sums *= self.shape.block / counts
        values = Values.from_replicates(sums, counts)
        values.diagnostics = self.diagnostics
        return values

    def _work(self, item: tuple[Chunk, range]) -> None:
        chunk, span = item
        inputs = self.slots.inputs(chunk, self.params, self.versions)
        means = self._inside if self.predictor.traced else self._outside
        cell = self.slots.cell[chunk.slots]
        starts = np.flatnonzero(np.diff(cell, prepend=-1))
        sums = np.add.reduceat(np.concatenate(list(means(inputs, chunk, span))), starts, axis=1)
        place = np.s_[
            span.start : span.stop,
            :,
            chunk.draws[0] : chunk.draws[-1] + 1,
            :,
            cell[0] : cell[-1] + 1,
        ]
        with self.lock:
            self.sums[place] += sums.transpose(0, 4, 2, 3, 1)

    def _tiles(self, staged: Staged, inputs: Inputs, chunk: Chunk, span: range) -> Iterator[Any]:
        """The compiled program's output for each tile of rows, once its notes are reviewed."""
        start = span.start
        for tile, output, notes in staged.over(inputs, self.rows[span.start : span.stop]):
            if notes:
                self._review(notes, start, len(tile), chunk)
            start += len(tile)
            yield tile, output

    def _inside(self, inputs: Inputs, chunk: Chunk, span: range) -> Iterator[np.ndarray]:
        """Block means (rows, slots, draws, 2, outputs) from a predictor inside the program."""
        staged = self.game.staged(self.shape, inputs, self.predictor.traced)
        for _, means in self._tiles(staged, inputs, chunk, span):
            means = means[:, : len(chunk.slots), : len(chunk.draws)]
            if not np.isfinite(means).all():
                list(self._outside(inputs, chunk, span))  # It raises, and shows the sample.
                raise ValueError("The predictor returned NaN or infinity for some samples.")
            self.meter.tick(means[..., 0].size * self.shape.block)
            yield means

    def _outside(self, inputs: Inputs, chunk: Chunk, span: range) -> Iterator[np.ndarray]:
        """As `_inside`, for any predictor. A black box gets several tiles in each call."""
        slots, draws, waiting = len(chunk.slots), len(chunk.draws), []
        staged, left = self.game.staged(self.shape, inputs), len(span)
        for tile, samples in self._tiles(staged, inputs, chunk, span):
            waiting.append(samples[:, :, :slots, :draws].reshape(*tile.shape, -1))
            self._check(tile, waiting[-1])
            left -= len(tile)
            enough = len(waiting) * waiting[0][:, 0].size >= self.predictor.batch
            if enough or self.predictor.threadsafe or not left:
                batch = waiting[0] if len(waiting) == 1 else np.concatenate(waiting)
                means = self.watched.means(batch, self.shape.block, int(inputs.version[0]))
                yield means.reshape(len(batch), slots, draws, 2, -1)
                waiting = []

    def _check(self, tile: np.ndarray, samples: np.ndarray) -> None:
        """A tree would take a failed sample for a missing cell, so look before it does."""
        features = self.game.source.features
        if (broken := ~np.isfinite(np.einsum("rcs->rc", samples))).any():
            broken &= ~np.isnan(tile) & ~features.may_be_missing
        if broken.any():
            names = listing(features.schema.names[j] for j in np.flatnonzero(broken.any(axis=0)))
            raise ValueError(
                f"The feature model ({features.name}) drew NaN or infinity for {names}. Check "
                "that the explained rows hold values that the model allows."
            )

    def _review(self, notes: dict[str, Any], start: int, rows: int, chunk: Chunk) -> None:
        kept = np.s_[:rows, : len(chunk.slots), : len(chunk.draws)]
        reviewed = self.game.source.review({name: np.asarray(n)[kept] for name, n in notes.items()})
        place = np.arange(start, start + rows)[:, None], self.slots.coalition[chunk.slots]
        with self.lock:
            for name, worst in reviewed.items():
                own = self.diagnostics.setdefault(
                    name, np.zeros((len(self.rows), len(self.request)))
                )
                np.maximum.at(own, place, worst)
