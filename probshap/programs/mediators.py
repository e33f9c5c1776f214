"""Samples in which a mediator is held at the values that it takes under another intervention."""

from dataclasses import replace
from typing import Any

import numpy as np

from probshap.common.hashing import splitmix
from probshap.programs.sampling import Block, InterventionSampler, Notes


class MediatorSampler:
    """Runs a sampler before a join, after it, and with each mediator held, on the same noise.

    A block of its samples holds all the slots with no mediator held, and then all of them again
    for each of `mediators`, which is a mask of mediators by columns.
    """

    def __init__(self, sampler: InterventionSampler, mediators: np.ndarray) -> None:
        self.sampler, self.mediators = sampler, mediators
        parents = parents_of(sampler)
        self.has_children = [parents[~columns][:, columns].any() for columns in mediators]

    def prepare(self, block: Block) -> Any:
        assert block.held_under is not None
        before = self.sampler.prepare(replace(block, present=block.held_under))
        holding = [
            self.sampler.prepare(self._holding(block, columns)) if has_children else None
            for columns, has_children in zip(self.mediators, self.has_children, strict=True)
        ]
        return before, self.sampler.prepare(block), holding, block.present

    def draw_block(self, state: Any, rows: np.ndarray) -> tuple[np.ndarray, Notes]:
        before, after, holding, present = state
        earlier = np.asarray(self.sampler.draw_block(before, rows)[0])
        later, notes = self.sampler.draw_block(after, rows)
        samples = np.empty((len(later), 1 + len(holding), *later.shape[1:]))
        samples[:] = np.asarray(later)[:, None]
        for k, (columns, prepared) in enumerate(zip(self.mediators, holding, strict=True), start=1):
            held = (columns & ~present).T
            samples[:, k][held] = earlier[held]
            if prepared is not None:
                samples[:, k] = self.sampler.draw_block(prepared, samples[:, k])[0]
        return samples.reshape(len(samples), -1, *later.shape[2:]), notes

    def _holding(self, block: Block, columns: np.ndarray) -> Block:
        """The block with a mediator set.

        The held values depend on the noise of the members with which they interact. So those
        members need new noise, or they would not follow their distribution given the mediator.
        """
        u, everything = block.u.copy(), np.ones((1, len(columns)), bool)
        for members in divided_components(self.sampler, columns):
            others = everything & ~np.isin(np.arange(len(columns)), members)
            used = (self.sampler.in_use(others) & ~self.sampler.in_use(everything))[0]
            holds = (columns & ~block.present)[:, members].any(axis=1)
            place = np.ix_(holds, np.arange(u.shape[1]), used)
            u[place] = _rehashed(u[place])
        return replace(block, present=block.present | columns, u=u)


def parents_of(sampler: InterventionSampler) -> np.ndarray:
    """A mask whose entry (j, k) says that setting column k may change column j directly."""
    return sampler.informing(~np.eye(len(sampler.features.schema), dtype=bool))


def divided_components(sampler: InterventionSampler, columns: np.ndarray) -> list[list[int]]:
    """The interacting components of which a mask holds some members, but not all."""
    each = map(list, sampler.interacting_columns())
    return [members for members in each if 0 < columns[members].sum() < len(members)]


def _rehashed(u: np.ndarray) -> np.ndarray:
    """Uniform numbers that follow from `u`, and are statistically independent of it."""
    bits = splitmix(np.ascontiguousarray(u).view(np.uint64), np.ones(1, np.uint64))
    return ((bits >> np.uint64(32)) + 0.5) / 2**32
