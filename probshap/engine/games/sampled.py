"""Values as means of the predictor over a program's samples."""

import threading
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from dataclasses import replace
from functools import cached_property, partial
from itertools import batched, product
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np

from probshap.common.arithmetic import ceil_div
from probshap.common.cache import LRUCache, array_bytes
from probshap.common.checks import listing
from probshap.common.precision import float64
from probshap.engine.games.allocation import allocate, floor_power
from probshap.engine.games.base import Diagnostics, Game, Request, Schedule, Values
from probshap.engine.games.runner import Runner
from probshap.engine.games.slots import Piece, Shape, Slots
from probshap.predictors import Predictor
from probshap.programs import InterventionSampler
from probshap.programs.handlers import TRACING
from probshap.programs.mediators import MediatorSampler
from probshap.programs.sampling import Notes

# Larger blocks need buffers that the allocator maps anew for every call, which is slow.
_NUMBERS_PER_CALL = 3 * 2**18
_FEWEST_ROWS = 4
_WIDE, _ROWS_IF_WIDE = 12, 8
_RUN = 8
_CACHED_BYTES = 2**26


class SampledGame(Game):
    """Runs a sampler under each intervention, on randomised Sobol numbers.

    Attributes
    ----------
    effort_divisor
        The default samples are divided by this.
    """

    reweights = False
    effort_divisor = 1

    def __init__(self, sampler: InterventionSampler, seed: int) -> None:
        self.sampler, self.seed = sampler, seed
        self._compiled: set[Hashable] = set()
        self._traced: dict[Hashable, Callable[..., jax.Array]] = {}
        # Slots and prepared blocks do not depend on the rows, so batches and calls share them.
        self._cache = LRUCache(_bytes, _CACHED_BYTES)

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.sampler, self.seed)

    def default_samples(self, coalitions: int) -> int:
        """A fixed budget for each row, which grows slowly once there are many coalitions."""
        usual = int(np.clip((8192 if coalitions <= 128 else 16384) / coalitions, 8, 1024))
        return max(usual // self.effort_divisor, min(usual * self.effort_divisor, 16))

    def schedule(
        self, weights: np.ndarray, absent: np.ndarray, samples: float, earlier: Schedule | None
    ) -> tuple[np.ndarray, Schedule]:
        return allocate(weights, absent, samples, self.sampler.least_block, earlier)

    @property
    def least_paired(self) -> int:
        """The fewest samples of a posterior's slot. A call then needs at most 16 rows."""
        sampler = self.sampler
        wanted = max(sampler.slot_size // 16, floor_power(2 * sampler.features.effort), 2)
        return max(sampler.least_block, wanted)

    def moving(self, membership: np.ndarray) -> np.ndarray:
        return self.sampler.informing(membership).any(axis=1)

    def evaluate(
        self, predictor: Predictor, rows: np.ndarray, request: Request, runner: Runner
    ) -> Values:
        return _Evaluation(self, predictor, rows, request, runner).run()

    def peek(self, rows: np.ndarray, request: Request, count: int) -> np.ndarray:
        """Each entry's first samples, as the sampler gives them: (rows, entries, samples, columns).

        There are at least `count`, and they come from the calls that `evaluate` compiled.
        """
        shape = self.shape(request)
        stop = np.full(len(request), ceil_div(count, shape.samples) * shape.samples)
        once = replace(request.schedule, replicates=1)
        request = replace(request, start=0 * stop, stop=stop, schedule=once, pooled=True)
        versions = np.zeros(1 if request.draws is None else min(len(request.draws), _RUN), int)
        slots = self.slots(request, shape, versions)
        found, entries = [], []
        for chunk in slots.chunks():
            tiles = [np.asarray(s)[:, :, : len(t)] for t, s, _ in self.draw(slots, chunk, rows)]
            found.append(np.concatenate(tiles, axis=2)[:, slots.filled(chunk)])
            entries.append(slots.entry[slots.table[chunk].ravel()[slots.filled(chunk)]])
        samples = np.concatenate(found, axis=1)[:, np.argsort(np.concatenate(entries))]
        return samples.transpose(2, 1, 3, 0).reshape(len(rows), len(request), -1, len(samples))

    def shape(self, request: Request) -> Shape:
        """The one shape of a request's blocks. All requests of a plan get the same."""
        sampler, block = self.sampler, request.schedule.block
        room = max(
            min(sampler.chunk, _NUMBERS_PER_CALL // len(sampler.features.schema)) // block, 1
        )
        rows = 1 if sampler.least_block > 1 else max(sampler.slot_size // block, _FEWEST_ROWS)
        if sampler.features.factorises and len(sampler.features.schema) > _WIDE:
            rows = max(rows, _ROWS_IF_WIDE)  # Reading a slot's matrices outweighs its samples.
        longest, narrow = _RUN, request.few_rows and rows > _FEWEST_ROWS
        if narrow:  # Longer runs make up for the rows.
            rows, longest, room = 1, _RUN * rows // _FEWEST_ROWS, max(room // 2, 1)
        wanted = ceil_div(request.schedule.per_row, block)
        calls = ceil_div(wanted, max(room // rows, 1))
        slots = ceil_div(wanted, calls)
        rows = rows if narrow else max(room // slots, rows)
        if request.draws is None:
            return Shape(rows, 1, slots, block)
        run = min(floor_power(wanted / len(request.draws) / 8), floor_power(slots / 2), longest)
        return Shape(rows, slots // run, run, block)

    def slots(self, request: Request, shape: Shape, versions: np.ndarray) -> Slots:
        key = request.digest(), shape, versions.tobytes(), self.seed
        make = partial(Slots, key, request, self.sampler, shape, versions, self.seed)
        return self._cache.get(key, make)

    def draw(
        self, slots: Slots, chunk: slice, rows: np.ndarray
    ) -> Iterator[tuple[np.ndarray, Any, Notes]]:
        """Each tile of the rows, with its samples and notes from one block."""
        size, mediators = slots.shape.rows, slots.request.mediators
        signature: tuple[Hashable, ...] = slots.shape, slots.request.feature_draws is None
        sampler: InterventionSampler | MediatorSampler = self.sampler
        if mediators is not None:
            sampler = MediatorSampler(self._coupled_sampler, mediators)
            signature += (mediators.tobytes(),)

        def prepare() -> Any:
            block = slots.block(chunk)
            with self._call("prepare", *signature):
                return sampler.prepare(block)

        state = self._cache.get((slots.key, chunk.start), prepare)
        for start in range(0, len(rows), size):
            tile = rows[start : start + size]
            whole = tile if len(tile) == size else np.resize(tile, (size, tile.shape[1]))
            with self._call("draw", *signature):
                samples, notes = sampler.draw_block(state, whole)
            yield tile, samples, notes

    @cached_property
    def _coupled_sampler(self) -> InterventionSampler:
        return self.sampler.coupled()

    def traced_means(self, predictor: Predictor, *arguments: Any) -> jax.Array:
        """`_traced_means`, compiled for a JAX predictor."""
        traced = predictor.traced
        assert traced is not None
        with self._call(traced, *(np.shape(a) for a in arguments)):
            if traced not in self._traced:
                self._traced[traced] = jax.jit(partial(_traced_means, traced))
            return self._traced[traced](*arguments)

    @contextmanager
    def _call(self, *signature: Hashable) -> Iterator[None]:
        """The first call of each kind compiles, and other threads wait for it."""
        with nullcontext() if signature in self._compiled else TRACING, float64():
            yield
        self._compiled.add(signature)


def _bytes(item: object) -> int:
    return array_bytes(vars(item) if isinstance(item, Slots) else item)


def _traced_means(
    traced: Callable[..., jax.Array],
    samples: jax.Array,
    slots: jax.Array,
    shown: jax.Array,
    rows: jax.Array,
    version: jax.Array,
) -> jax.Array:
    """The mean prediction for each row and use: (rows, uses, outputs)."""
    table = jnp.where(shown[:, :, None, None], rows.T[:, None, :, None], samples[:, slots])
    outputs = traced(table.reshape(len(table), -1), version).astype(float)
    return outputs.reshape(*table.shape[1:], -1).mean(axis=2).swapaxes(0, 1)


class _Evaluation:
    """One request's work, and the sums that its blocks add to."""

    def __init__(
        self,
        game: SampledGame,
        predictor: Predictor,
        rows: np.ndarray,
        request: Request,
        runner: Runner,
    ) -> None:
        self.game, self.predictor, self.rows = game, predictor, np.ascontiguousarray(rows)
        self.request, self.runner, self.watched = request, runner, runner.watch(predictor)
        self.shape = game.shape(request)
        self.slots = game.slots(request, self.shape, request.versions(predictor))
        cells = request.draw_count * request.schedule.replicates * len(request)
        self.sums = np.zeros((len(rows), len(predictor.outputs), cells))
        self.diagnostics: Diagnostics = {}
        self.never_missing = ~game.sampler.may_be_missing
        self.lock = threading.Lock()
        self.finished: dict[int, list[tuple[np.ndarray, np.ndarray, slice]]] = {}
        self.added = 0

    def run(self) -> Values:
        chunks, request, tile = self.slots.chunks(), self.request, self.shape.rows
        parallel = self.predictor.threadsafe or self.predictor.traced is not None
        # With few blocks, threads share out the rows as well.
        shares = self.runner.threads if parallel and len(chunks) < 4 * self.runner.threads else 1
        size = ceil_div(len(self.rows), shares * tile) * tile
        spans = [slice(i, i + size) for i in range(0, len(self.rows), size)]
        self.runner.run(self._work, enumerate(product(chunks, spans)), parallel)

        counts, replicates = request.stop - request.start, request.schedule.replicates
        each = self.sums.reshape(*self.sums.shape[:2], -1, replicates, len(request))
        each *= self.shape.samples / counts
        if replicates == 1:
            return Values(each[:, :, :, 0], each[:, :, 0, :0], 1.0 * counts, self.diagnostics)
        mean = each.mean(axis=3)
        noise = (each[:, :, 0] - mean[:, :, :1]) / np.sqrt(replicates * (replicates - 1))
        return Values(mean, noise, 1.0 * counts, self.diagnostics)

    def _work(self, item: tuple[int, tuple[slice, slice]]) -> None:
        """Means are added in the order of the items, so that rounding ignores the threads."""
        from probshap.engine.games.overlay import add_means

        found = list(self._means(*item[1]))
        with self.lock:
            self.finished[item[0]] = found
            while self.added in self.finished:
                for means, cells, rows in self.finished.pop(self.added):
                    add_means(np.ascontiguousarray(means, float), cells, self.sums[rows])
                self.added += 1

    def _means(self, chunk: slice, span: slice) -> Iterator[tuple[np.ndarray, np.ndarray, slice]]:
        """The mean predictions (rows, uses, outputs) for one block, with their cells and rows."""
        shape, predictor, rows = self.shape, self.predictor, self.rows[span]
        most, stack = shape.runs * shape.run, 1
        if predictor.traced:
            most = most if predictor.draws is None else max(most // 8, 1)
        elif not predictor.threadsafe:  # A black box gets several tiles, or more uses, at a time.
            wanted = max(predictor.batch // (most * shape.samples), 1)
            stack, most = max(wanted // shape.rows, 1), most * max(wanted // len(rows), 1)
        pieces = [(piece, self._places(piece)) for piece in self.slots.pieces(chunk, most)]
        start = span.start
        for drawn in batched(self.game.draw(self.slots, chunk, rows), stack):
            tiles, blocks, notes = zip(*drawn, strict=True)
            some = slice(start, start + sum(map(len, tiles)))
            start = some.stop
            if notes[0]:
                self._review(notes, chunk, some)
            for piece, places in pieces:
                means = (
                    self._compiled_means(blocks[0], piece, tiles[0], most)
                    if predictor.traced
                    else None
                )
                if means is None:
                    table = self._table(blocks, self.rows[some], *places)
                    means = self.watched.means(table, shape.samples, piece.version)
                yield means, piece.cells, some

    def _places(self, piece: Piece) -> tuple[np.ndarray, np.ndarray]:
        """Where each row finds a piece's samples in a block, and which cells show the row."""
        rows, _, _, size = self.shape
        first = (piece.slots[:, None] * (rows * size) + np.arange(size)).ravel()
        index = (np.arange(rows)[:, None] * size + first).astype(np.uint32)
        return index, piece.shown.repeat(size, axis=1)

    def _table(
        self, blocks: Sequence[jax.Array], rows: np.ndarray, index: np.ndarray, shown: np.ndarray
    ) -> np.ndarray:
        """The predictor's samples for the tiles of `rows`: (rows, columns, samples)."""
        from probshap.engine.games.overlay import overlay

        table, finite = np.empty((len(rows), *shown.shape)), True
        for i, block in enumerate(blocks):
            tile = slice(i * len(index), (i + 1) * len(index))
            flat = np.asarray(block).reshape(len(shown), -1)
            finite &= overlay(flat, index, shown, rows[tile], self.never_missing, table[tile])
        if not finite:
            self._check(rows, table)
        return table

    def _compiled_means(
        self, block: jax.Array, piece: Piece, rows: np.ndarray, size: int
    ) -> np.ndarray | None:
        """A JAX predictor's means, or None if a plain call must show which sample fails."""
        uses = np.resize(np.arange(len(piece.slots)), size)
        whole = np.resize(rows, (self.shape.rows, rows.shape[1]))
        arguments = block, piece.slots[uses], piece.shown[:, uses], whole, np.int64(piece.version)
        means = np.asarray(self.game.traced_means(self.predictor, *arguments))
        if not np.isfinite(means := means[: len(rows), : len(piece.slots)]).all():
            return None
        self.runner.tick(means[..., 0].size * self.shape.samples)
        return means.copy()

    def _check(self, rows: np.ndarray, table: np.ndarray) -> None:
        """A tree would take a failed sample for a missing cell, so look before it does."""
        features = self.game.sampler.features
        failed = (~np.isfinite(table.sum(axis=2)) & ~np.isnan(rows)).any(axis=0)
        if (failed := failed & self.never_missing).any():
            names = listing(features.schema.names[j] for j in np.flatnonzero(failed))
            raise ValueError(
                f"The feature model ({features.name}) drew NaN or infinity for {names}. Check "
                "that the explained rows hold values that the model allows."
            )

    def _review(self, notes: Sequence[Notes], chunk: slice, rows: slice) -> None:
        kept = np.s_[: rows.stop - rows.start, self.slots.filled(chunk), None, None]
        joined = {name: np.concatenate([tile[name] for tile in notes])[kept] for name in notes[0]}
        reviewed = self.game.sampler.review(joined)
        with self.lock:
            for name, figures in reviewed.items():
                worst = self.diagnostics.setdefault(name, np.zeros(len(self.rows)))
                worst[rows] = np.maximum(worst[rows], figures.max(axis=1))
