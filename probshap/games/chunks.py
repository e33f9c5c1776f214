"""Cut a request into chunks of one shape, so that one compilation serves them all."""

from dataclasses import dataclass
from typing import NamedTuple

import jax
import numpy as np

from probshap.families.base import Params
from probshap.games import sobol
from probshap.games.base import Request
from probshap.programs import Source

_NUMBERS_PER_CALL = 2**18
_WIDE = 12


class Shape(NamedTuple):
    """One compiled call makes rows x slots x draws x 2 replicates x block samples."""

    rows: int
    slots: int
    draws: int
    block: int

    @classmethod
    def of(cls, request: Request, source: Source, by_draw: bool) -> "Shape":
        """`by_draw`: each draw has its own predictor, so chunks should hold few draws."""
        schedule, width = request.schedule, len(source.features.schema)
        room = max(min(source.chunk, _NUMBERS_PER_CALL // width) // (2 * schedule.block), 1)
        # In a wide table a slot's matrices outweigh its samples, so rows share each reading.
        rows = min(8, room) if width > _WIDE and source.features.factorises else 1
        room = max(room * min(rows, 2) // rows, 1)
        # Many draws make long runs of one coalition, which trees like; a wide table's matrices
        # for one draw should instead serve many slots.
        most_draws = 1 if by_draw else min(room // 8, 4 if width > _WIDE else 128)
        draws = _even_part(request.draw_count, most_draws)
        slots = _even_part(
            schedule.per_row * schedule.replicates // (2 * schedule.block), room // draws
        )
        return cls(rows * max(room // (slots * draws), 1), slots, draws, schedule.block)


class Inputs(NamedTuple):
    """What all rows share in one chunk. Axes: s slots, d draws, b samples, u uniforms."""

    params: Params  # d
    version: np.ndarray  # d: the draw of an uncertain predictor
    present: np.ndarray  # s, columns
    shown: np.ndarray  # s, columns
    points: np.ndarray  # s, b, u
    shifts: np.ndarray  # s, d, 2, u
    keys: np.ndarray  # s, d, 2, 2


@dataclass(frozen=True)
class Chunk:
    slots: np.ndarray
    draws: np.ndarray


class Slots:
    """A request as a list of slots: one block of a coalition, for a pair of replicates."""

    def __init__(self, request: Request, source: Source, shape: Shape, seed: int) -> None:
        self.request, self.shape = request, shape
        pairs = request.schedule.replicates // 2
        blocks = np.repeat((request.stop - request.start) // shape.block, pairs)
        self.cell = np.repeat(np.arange(len(blocks)), blocks)
        self.coalition, self.pair = np.divmod(self.cell, pairs)
        within = np.arange(len(self.cell)) - (np.cumsum(blocks) - blocks)[self.cell]
        self.offset = request.start[self.coalition] + within * shape.block
        self.present = request.present & ~request.unseen
        self.states = sobol.coalition_states(request.present, seed)
        self.points = sobol.points(source.uniforms, request.stop.max(), seed)
        # The first dimensions of a Sobol sequence are its most even ones.
        self.dimension = np.argsort(~source.in_use(self.present), kind="stable").argsort()

    def chunks(self) -> list[Chunk]:
        def cut(count: int, size: int) -> list[np.ndarray]:
            return np.split(np.arange(count), range(size, count, size))

        slots = cut(len(self.cell), self.shape.slots)
        return [Chunk(s, d) for d in cut(self.request.draw_count, self.shape.draws) for s in slots]

    def inputs(self, chunk: Chunk, params: Params, versions: np.ndarray) -> Inputs:
        """`params` and `versions` have an entry for each of the request's draws."""
        slots, draws = (
            np.resize(chunk.slots, self.shape.slots),
            np.resize(chunk.draws, self.shape.draws),
        )
        coalition, offset = self.coalition[slots], self.offset[slots]
        numbers = np.zeros(1, int) if self.request.draws is None else self.request.draws[draws] + 1
        replicate = 2 * self.pair[slots, None, None] + np.arange(2)
        stream = sobol.mix(sobol.mix(self.states[coalition, None], numbers)[..., None], replicate)
        shifts = sobol.mix(stream[..., None], np.arange(self.points.shape[1])) >> np.uint64(32)
        samples = offset[:, None] + np.arange(self.shape.block)
        return Inputs(
            params=jax.tree.map(lambda leaf: leaf[draws], params),
            version=versions[draws],
            present=self.present[coalition],
            shown=self.request.shown[coalition],
            points=self.points[samples[:, :, None], self.dimension[coalition, None]],
            shifts=shifts.astype(np.uint32),
            keys=sobol.mix(~stream, offset[:, None, None])[..., None].view(np.uint32),
        )


def _even_part(count: int, most: int) -> int:
    """The size of the fewest equal parts of at most `most` that cover `count`."""
    parts = -(-count // max(most, 1))
    return -(-count // parts)
