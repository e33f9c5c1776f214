"""Samples in which the absent columns take what they would be in a reference row."""

from dataclasses import replace
from functools import cached_property
from typing import Any

import numpy as np

from probshap.programs.sampling import Block, InterventionSampler, Notes
from probshap.programs.structural.base import StructuralEquations, as_samples, differs


class ReferenceProgram(InterventionSampler):
    """Each sample is the counterfactual of one reference row, which its first uniform picks."""

    def __init__(self, equations: StructuralEquations, reference: np.ndarray) -> None:
        self.equations, self.features, self.reference = equations, equations.features, reference
        self.uniforms, self.least_block = 1 + equations.uniforms, equations.least_block
        program = equations.program
        self.chunk, self.slot_size = program.chunk, program.slot_size
        self.fewest_per_draw = program.fewest_per_draw
        self.unseen = self.features.unseen(reference)

    @property
    def may_be_missing(self) -> np.ndarray:
        return self.features.may_be_missing | np.isnan(self.reference).any(axis=0)

    def prepare(self, block: Block) -> Any:
        picked = np.zeros((1, 1, 1), int)
        if len(self.reference) > 1:
            picked = (block.u[:, None, :, 0] * len(self.reference)).astype(int)
        block = replace(block, u=block.u[..., 1:])
        return *self.equations.abduct(block, self._observed[picked]), block.present, picked

    def draw_block(self, state: Any, rows: np.ndarray) -> tuple[Any, Notes]:
        noise, notes, present, picked = state
        notes = {name: np.repeat(note, len(rows), axis=0) for name, note in notes.items()}
        if not self.unseen.any():
            return self.equations.predict(noise, rows), notes
        # The equations read an imputed value for an unseen cell, and the predictor gets the cell.
        cells, imputed, unseen = (
            np.moveaxis(table[picked], -1, 0)
            for table in (self.reference, self._complete, self.unseen)
        )
        kept = unseen & ~(present.T[..., None, None] & differs(as_samples(rows), cells))
        if rows.ndim > 2:
            rows = np.where(kept, imputed, rows)
        return np.where(kept, cells, self.equations.predict(noise, rows)), notes

    def informing(self, present: np.ndarray) -> np.ndarray:
        return self.equations.program.informing(present)

    def in_use(self, present: np.ndarray) -> np.ndarray:
        used = np.r_[len(self.reference) > 1, self.equations.open_uniforms()]
        return np.tile(used, (len(present), 1))

    def review(self, notes: dict[str, np.ndarray]) -> dict[str, np.ndarray]:
        return self.equations.program.review(notes)

    @cached_property
    def _complete(self) -> np.ndarray:
        return self.equations.complete(self.reference)

    @cached_property
    def _observed(self) -> np.ndarray:
        return self.equations.observe(self._complete)
