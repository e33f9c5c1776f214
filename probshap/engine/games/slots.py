"""Cut a request into blocks of one shape, so that one compilation serves them all."""

from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from probshap.common.arithmetic import ceil_div
from probshap.engine.games import sobol
from probshap.engine.games.base import Request, labels
from probshap.programs import Block, InterventionSampler


class Shape(NamedTuple):
    """One compiled call makes `runs` x `run` slots of `samples` for each of `rows`."""

    rows: int
    runs: int
    run: int
    samples: int


class Piece(NamedTuple):
    """Uses of a block's samples that go to one call of the predictor.

    Attributes
    ----------
    version
        The predictor's own draw.
    slots, shown
        For each use, its slot in the block and the columns to overwrite: (columns, uses).
    cells
        Where each use's mean is added, among the draws by replicates by entries.
    """

    version: int
    slots: np.ndarray
    shown: np.ndarray
    cells: np.ndarray


class Slots:
    """The distinct blocks of samples that a request needs, and which entries use each.

    Entries share a slot if they have the same random numbers and the same columns set, not
    counting the set columns that inform no other. `key` identifies it in a cache.
    """

    def __init__(
        self,
        key: Hashable,
        request: Request,
        sampler: InterventionSampler,
        shape: Shape,
        versions: np.ndarray,
        seed: int,
    ) -> None:
        self.request, self.shape, self.versions, self.seed = request, shape, versions, seed
        self.key = key
        stream = labels(request.streams)
        self.present, self.dimensions = _masks_and_dimensions(sampler, request, stream)
        self.held_under = self.present[:, :0]
        if request.held_under is not None:
            self.held_under = sampler.informing(request.held_under)

        replicates, size = request.schedule.replicates, shape.samples
        blocks = np.repeat((request.stop - request.start) // size, replicates)
        cell, within = _expand(blocks)
        entry, replicate = np.divmod(cell, replicates)
        offset = request.start[entry] + within * size
        alike = labels(np.c_[request.streams, np.packbits(np.c_[self.present, self.held_under], 1)])
        # Neighbours in the request stay neighbours, since trees are faster on similar samples.
        alike = np.unique(alike, return_index=True)[1][alike]
        slot = (alike[entry] * replicates + replicate) * request.stop.max() + offset
        order = np.argsort(slot, kind="stable")
        self.entry, self.replicate = entry[order], replicate[order]
        self.first = np.flatnonzero(np.diff(slot[order], prepend=-1))
        self.uses = np.diff(self.first, append=len(order))
        self.offset = offset[order][self.first]
        states = sobol.stream_states(request.streams, seed)[self.entry[self.first]]
        self.state = sobol.replicate_states(states, self.replicate[self.first], self.offset)
        self.table, self.draw = self._runs(sampler.shares_columns)

    def chunks(self) -> list[slice]:
        """The runs of each block."""
        return [slice(i, i + self.shape.runs) for i in range(0, len(self.table), self.shape.runs)]

    def block(self, chunk: slice) -> Block:
        """A last block is filled up with repeats, and a short run with its first slot."""
        _, runs, run, samples = self.shape
        table, draws = self.table[chunk], self.request.feature_draws
        slots = np.resize(np.where(table < 0, table[:, :1], table), runs * run)
        entry, state, offset = self.entry[self.first[slots]], self.state[slots], self.offset[slots]
        place = np.resize(self.draw[chunk], runs).repeat(run)
        if self.request.groups is not None:
            state = sobol.mix(state, self.request.groups[place])
        return Block(
            present=self.present[entry],
            draws=np.full(len(place), -1) if draws is None else draws[place],
            u=sobol.uniforms(state, offset, samples, self.dimensions[entry], self.seed),
            keys=sobol.mix(~state, offset)[:, None].view(np.uint32),
            seed=self.seed,
            run=run,
            draw_count=0 if draws is None else int(draws.max()) + 1,
            held_under=None if self.request.held_under is None else self.held_under[entry],
        )

    def filled(self, chunk: slice) -> np.ndarray:
        """The slots of a block that are not padding."""
        return np.flatnonzero(self.table[chunk] >= 0)

    def pieces(self, chunk: slice, most: int) -> Iterator[Piece]:
        """The uses of a block's slots, at most `most` at a time."""
        request, filled = self.request, self.filled(chunk)
        slots = self.table[chunk].ravel()[filled]
        which, within = _expand(self.uses[slots])
        use, place = self.first[slots][which] + within, filled[which]
        draw, entry = self.draw[chunk][place // self.shape.run], self.entry[use]
        layer = (0 if request.pooled else draw) * request.schedule.replicates + self.replicate[use]
        cells, version = layer * len(request) + entry, self.versions[draw]
        if request.held is not None:  # A block has all its slots once more for each mediator.
            place = place + request.held[entry] * self.shape.runs * self.shape.run
        for span in np.split(np.arange(len(use)), np.flatnonzero(np.diff(version)) + 1):
            for part in np.array_split(span, ceil_div(len(span), most)):
                shown = np.ascontiguousarray(request.shown[entry[part]].T)
                yield Piece(int(version[part[0]]), place[part], shown, cells[part])

    def _runs(self, by_draw: bool) -> tuple[np.ndarray, np.ndarray]:
        """The slots of each run, with -1 as padding, and each run's place among the draws."""
        count, run, slots = len(self.versions), self.shape.run, np.arange(len(self.first))
        if self.request.pooled:
            # A stream's blocks go through the draws in turn, from a random start.
            start = (self.state % np.uint64(count)).astype(int)
            dealt = (start + self.offset // self.shape.samples) % count
            each = np.split(np.argsort(dealt, kind="stable"), np.bincount(dealt).cumsum()[:-1])
            tables = [_in_runs(of_draw, run) for of_draw in each]
        else:
            tables = [_in_runs(slots, run)] * count
        draw, rank = _expand(np.array([len(table) for table in tables]))
        # A block then holds few versions of the predictor, and few draws or else few masks.
        order = np.lexsort([*([rank, draw] if by_draw else [draw, rank]), self.versions[draw]])
        return np.concatenate(tables)[order], draw[order]


def _masks_and_dimensions(
    sampler: InterventionSampler, request: Request, stream: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """For each entry, the columns to set while drawing, and each uniform's Sobol dimension."""
    present, order = request.present, np.argsort(stream, kind="stable")
    starts = np.flatnonzero(np.diff(stream[order], prepend=-1))
    always = np.logical_and.reduceat(present[order], starts)
    varies = (np.logical_or.reduceat(present[order], starts) != always).any(axis=1)
    if request.held_under is not None:
        always, varies = (
            np.logical_and.reduceat(request.held_under[order], starts),
            np.ones_like(varies),
        )
    # The first dimensions of a Sobol sequence are its most even ones.
    dimensions = np.argsort(~sampler.in_use(always), kind="stable").argsort().astype(np.int32)
    masks = np.where(varies[stream, None], sampler.informing(present), present)
    return masks, dimensions[stream]


def _expand(counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Each index as often as its count says, and a number for each repeat."""
    index = np.repeat(np.arange(len(counts)), counts)
    return index, np.arange(len(index)) - (np.cumsum(counts) - counts)[index]


def _in_runs(slots: np.ndarray, run: int) -> np.ndarray:
    return np.append(slots, np.full(-len(slots) % run, -1)).reshape(-1, run)
