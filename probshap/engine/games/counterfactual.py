"""The mean prediction for each row's own counterfactual."""

from collections.abc import Iterator
from functools import partial

import numpy as np

from probshap.common.arithmetic import ceil_div
from probshap.common.checks import listing
from probshap.common.precision import float64
from probshap.engine.games import sobol
from probshap.engine.games.allocation import floor_power
from probshap.engine.games.base import Diagnostics, Game, Request, Schedule, Values, worst
from probshap.engine.games.runner import Runner
from probshap.predictors import Predictor
from probshap.programs import Block
from probshap.programs.structural import StructuralEquations
from probshap.programs.structural.base import differs

_NUMBERS_PER_CALL = 2**19
_MOST_SLOTS, _MOST_ROWS = 128, 256


class PairPredictor(Predictor):
    """The factual prediction, for rows that hold a factual row and then its changed copy."""

    def __init__(self, inner: Predictor) -> None:
        self.describe_as(inner)
        self.inner, self.draws, self.threadsafe = inner, inner.draws, inner.threadsafe

    def predict(self, samples: np.ndarray, draw: int = 0) -> np.ndarray:
        return self.inner.predict(samples[: len(samples) // 2], draw)


class CounterfactualGame(Game):
    """Evaluates requests of one entry, for the rows of a `PairPredictor`.

    A slot is a posterior draw with all its samples, so that a row's noise is inferred once for
    them. Without draws, a slot is a replicate.
    """

    reweights = False

    def __init__(self, equations: StructuralEquations, seed: int) -> None:
        self.equations, self.seed = equations, seed

    def default_samples(self, coalitions: int) -> int:
        raise NotImplementedError("A counterfactual has no coalitions to share samples among.")

    def schedule(
        self, weights: np.ndarray, absent: np.ndarray, samples: float, earlier: Schedule | None
    ) -> tuple[np.ndarray, Schedule]:
        raise NotImplementedError("A counterfactual has no coalitions to share samples among.")

    def evaluate(
        self, predictor: Predictor, rows: np.ndarray, request: Request, runner: Runner
    ) -> Values:
        assert isinstance(predictor, PairPredictor)
        inner, slots = predictor.inner, _SlotLayout(request, self)
        pairs = _RowPairs(self.equations, rows)
        watched, streams = runner.watch(inner), slots.samples // slots.per_stream
        versions = np.resize(request.versions(inner), slots.count)
        means = np.empty((len(rows), slots.count, streams, len(inner.outputs)))
        diagnostics: list[Diagnostics] = []

        def work(block: Block, chunk: np.ndarray, span: slice) -> None:
            samples, found = pairs.draw(block, span, slots.rows)
            diagnostics.append(found)
            for version in np.unique(versions[chunk]):
                used = np.flatnonzero(versions[chunk] == version)
                table = samples if len(used) == samples.shape[2] else samples[:, :, used]
                table = np.ascontiguousarray(table).reshape(*table.shape[:2], -1)
                outputs = watched.means(table, slots.per_stream, int(version))
                means[span, chunk[used]] = outputs.reshape(len(table), len(used), streams, -1)

        for block, chunk in slots.blocks():
            runner.run(partial(work, block, chunk), pairs.spans(slots.rows), inner.threadsafe)

        by_slot, count = np.moveaxis(means, -1, 1), request.stop.astype(float)
        if not request.pooled and request.draws is not None:
            return Values(by_slot, by_slot[:, :, :0], count, worst(diagnostics))
        # If slots are draws, each of their streams is a replicate.
        replicates = by_slot if request.draws is None else by_slot.mean(axis=2)[..., None]
        mean, size = replicates.mean(axis=2, keepdims=True), replicates.shape[2]
        noise = (replicates - mean) / np.sqrt(max(size * (size - 1), 1))
        return Values(mean, noise, count, worst(diagnostics))

    def samples(self, rows: np.ndarray, request: Request) -> np.ndarray:
        """The movable columns' samples behind a request: (rows, columns, slots, samples)."""
        slots, pairs = _SlotLayout(request, self), _RowPairs(self.equations, rows)
        movable = self.equations.movable
        samples = np.empty((len(rows), movable.sum(), slots.count, slots.samples))
        for block, chunk in slots.blocks():
            for span in pairs.spans(slots.rows):
                drawn = pairs.draw(block, span, slots.rows)[0]
                samples[span, :, chunk[0] : chunk[-1] + 1] = drawn[:, movable, : len(chunk)]
        return samples


class _SlotLayout:
    """A request's random numbers, in blocks of one shape.

    Attributes
    ----------
    count, samples
        The slots, and the samples of each.
    per_stream
        A slot takes this many consecutive samples from each of its streams.
    rows
        The rows of one compiled call.
    """

    def __init__(self, request: Request, game: CounterfactualGame) -> None:
        self.request, self.seed, equations = request, game.seed, game.equations
        replicates, self.per_stream = np.arange(request.schedule.replicates), int(request.stop[0])
        if request.draws is None:
            streams, offsets = replicates[:, None], np.zeros((1, 1), int)
        elif request.pooled:  # Every replicate goes through all the draws.
            self.per_stream //= len(request.draws)
            streams, offsets = replicates, self.per_stream * np.arange(len(request.draws))[:, None]
        else:
            groups = np.zeros_like(request.draws) if request.groups is None else request.groups
            streams, offsets = groups[:, None], np.zeros((1, 1), int)
        streams, self.offsets = np.broadcast_arrays(streams, offsets)
        state = sobol.stream_states(request.streams, self.seed)
        self.states = sobol.replicate_states(state, streams, self.offsets)
        self.count, self.samples = len(streams), streams.shape[1] * self.per_stream
        # The first dimensions of a Sobol sequence are its most even ones.
        self.dimensions = np.argsort(~equations.open_uniforms(), kind="stable").argsort()

        room = min(4 * equations.program.chunk, _NUMBERS_PER_CALL // request.present.shape[1])
        room = max(room // self.samples, 1)
        self.size = ceil_div(self.count, ceil_div(self.count, min(room, _MOST_SLOTS)))
        # A row's Markov chains are too expensive to run for padding.
        most = 1 if equations.least_block > 1 else _MOST_ROWS
        self.rows = min(floor_power(room / self.size), most)

    def blocks(self) -> Iterator[tuple[Block, np.ndarray]]:
        """Each block, with the slots that it holds before any padding."""
        draws = self.request.feature_draws
        for start in range(0, self.count, self.size):
            chunk = np.arange(start, min(start + self.size, self.count))
            slots = np.resize(chunk, self.size)
            states, offsets = self.states[slots], self.offsets[slots]
            dimensions = np.tile(self.dimensions, (states.size, 1))
            u = sobol.uniforms(
                states.ravel(), offsets.ravel(), self.per_stream, dimensions, self.seed
            )
            block = Block(
                present=self.request.present.repeat(self.size, axis=0),
                draws=np.full(self.size, -1) if draws is None else draws[slots],
                u=u.reshape(self.size, self.samples, -1),
                keys=sobol.mix(~states[:, 0], offsets[:, 0])[:, None].view(np.uint32),
                seed=self.seed,
                draw_count=0 if draws is None else int(draws.max()) + 1,
            )
            yield block, chunk


class _RowPairs:
    """Factual rows and their changed copies, whose counterfactuals are drawn a few at a time."""

    def __init__(self, equations: StructuralEquations, rows: np.ndarray) -> None:
        self.equations, (self.factual, changed) = equations, np.hsplit(rows, 2)
        complete = equations.complete(self.factual)
        self.observed = equations.observe(complete)
        is_changed = differs(changed, self.factual)
        self.changed = np.where(is_changed, changed, complete)
        self.unseen = equations.features.unseen(self.factual) & ~is_changed

    def spans(self, size: int) -> list[slice]:
        count = len(self.factual)
        return [slice(start, min(start + size, count)) for start in range(0, count, size)]

    def draw(self, block: Block, span: slice, size: int) -> tuple[np.ndarray, Diagnostics]:
        """Samples (rows, columns, slots, samples), and the sampler's diagnostics for all rows."""
        equations, count = self.equations, span.stop - span.start
        padded = np.resize(np.arange(span.start, span.stop), size)
        with float64():
            noise, notes = equations.abduct(block, self.observed[None, padded, None])
            samples = np.asarray(equations.predict(noise, self.changed[padded]))[:, :, :count]
        self._check(samples)
        samples = samples.transpose(2, 0, 1, 3)
        if self.unseen[span].any():  # The predictor gets these cells, not the imputed ones.
            cells = np.s_[span, :, None, None]
            samples = np.where(self.unseen[cells], self.factual[cells], samples)
        arrays = {name: np.asarray(note)[:count, :, None, None] for name, note in notes.items()}
        diagnostics = {}
        for name, by_slot in (equations.program.review(arrays) if arrays else {}).items():
            diagnostics[name] = np.zeros(len(self.factual))
            diagnostics[name][span] = by_slot.max(axis=1)
        return samples, diagnostics

    def _check(self, samples: np.ndarray) -> None:
        """Refuse samples that are not finite, which a tree would read as missing cells."""
        features = self.equations.features
        checked = np.flatnonzero(self.equations.movable & ~features.may_be_missing)
        if failed := [j for j in checked if not np.isfinite(samples[j].sum())]:
            raise ValueError(
                f"The counterfactual of {listing(features.schema.names[j] for j in failed)} is NaN "
                f"or infinite. Check that the feature model ({features.name}) allows the rows' "
                "values and the changes."
            )
