"""Collect the batches' results for all rows."""

import tempfile
from dataclasses import dataclass
from typing import IO

import numpy as np

from probshap.engine.estimate import Estimate

DRAWS_IN_MEMORY = 2**28
"""Draws of more bytes than this go to a temporary file, which results read as a memory map."""

COALITION_VALUES_KEPT = 2**22
"""Coalition values are kept while rows x outputs x coalitions is at most this."""


@dataclass
class Outcome:
    """Results for all rows. For Shapley values, the quantities are the players' values in the
    result's order, the base value, and then any parts and interactions.

    Attributes
    ----------
    values, mc_error, noise
        (rows, outputs, quantities). `noise` is the Monte Carlo sd within one raw draw.
    draws
        (rows, outputs, draws, quantities), or None for a plug-in estimate.
    coalitions, coalition_values
        (coalitions, players) and (rows, outputs, coalitions), if all rows share the coalitions
        and the values are small enough to keep.
    diagnostics
        The sampler's worst figures for each row.
    work
        What was done, for the result's settings.
    """

    values: np.ndarray
    mc_error: np.ndarray
    noise: np.ndarray
    predictions: np.ndarray
    msev: np.ndarray
    draws: np.ndarray | None
    coalitions: np.ndarray | None
    coalition_values: np.ndarray | None
    diagnostics: dict[str, np.ndarray]
    work: dict[str, object]

    def variance(self) -> np.ndarray:
        """The variance over draws, a row at a time since they may be on disk."""
        assert self.draws is not None
        return np.array([row.var(axis=1, ddof=1) for row in self.draws])


class Collector:
    """Writes each batch into its rows of an `Outcome`."""

    def __init__(
        self, shape: tuple[int, int, int], draws: int | None, coalitions: np.ndarray | None
    ) -> None:
        rows, outputs, quantities = shape
        coalition_values = None
        if coalitions is not None and rows * outputs * len(coalitions) <= COALITION_VALUES_KEPT:
            coalition_values = np.zeros((rows, outputs, len(coalitions)))
        self.outcome = Outcome(
            values=np.zeros(shape),
            mc_error=np.zeros(shape),
            noise=np.zeros(shape),
            predictions=np.zeros(shape[:2]),
            msev=np.zeros(rows),
            draws=None,
            coalitions=coalitions,
            coalition_values=coalition_values,
            diagnostics={},
            work={},
        )
        self._shape = (rows, outputs, draws or 0, quantities)
        self._file: IO[bytes] | None = None
        if 8 * np.prod(self._shape, dtype=float) > DRAWS_IN_MEMORY:
            self._file = tempfile.TemporaryFile()  # noqa: SIM115
        elif draws:
            self.outcome.draws = np.zeros(self._shape)

    def add(self, index: np.ndarray, batch: Estimate) -> None:
        outcome, draws = self.outcome, batch.draws
        outcome.values[index] = draws.mean(axis=2)
        outcome.mc_error[index] = np.sqrt(sum(batch.variances.values()))
        for name in ("noise", "predictions", "msev", "coalition_values"):
            whole = getattr(outcome, name)
            if whole is not None:
                whole[index] = getattr(batch, name)
        for name, worst in batch.diagnostics.items():
            outcome.diagnostics.setdefault(name, np.zeros(len(outcome.msev)))[index] = worst
        if outcome.draws is not None:
            outcome.draws[index] = draws
        elif self._file is not None:
            # Plain writes, unlike a memory map's, do not count towards the process's memory.
            for row, row_draws in zip(index, draws, strict=True):
                self._file.seek(int(row) * row_draws.nbytes)
                self._file.write(row_draws.tobytes())

    def finish(self) -> Outcome:
        if self._file is not None:
            with self._file as file:
                file.flush()
                self.outcome.draws = np.memmap(file, np.float64, "r", shape=self._shape)
        return self.outcome
