"""The result of `explain_sequences`."""

from collections.abc import Hashable
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from probshap.results import Explanation
from probshap.sequences.transitions import cell_name
from probshap.sequences.views import LENGTH

if TYPE_CHECKING:
    from probshap.sequences.plots import SequencePlots


class SequenceExplanation(Explanation):
    """An `Explanation` of sequences.

    In the running view a row is one step, labelled by its sequence and step. In the others a row
    is a sequence. Steps and cells past a sequence's end are no players of it: they hold zero, and
    summaries leave them out.

    Examples
    --------
    >>> import numpy as np
    >>> from probshap.sequences import explain_sequences
    >>> train = [np.ones((3, 1)), -np.ones((3, 1))]
    >>> result = explain_sequences(
    ...     lambda batch: batch.sum(axis=(1, 2)), train, {"a": [[2.0], [5.0]], "b": [[3.0]]},
    ...     kind="marginal", posterior=False,
    ... )
    >>> result.to_frame()[0].round().to_dict()
    {('a', 0): 2.0, ('a', 1): 5.0, ('b', 0): 3.0}
    """

    @classmethod
    def of(cls, plain: Explanation) -> "SequenceExplanation":
        own = {field.name: getattr(plain, field.name) for field in fields(plain)}
        parts = {
            name: cls.of(own[name]) for name in ("direct", "indirect") if own[name] is not None
        }
        return cls(**own | parts)

    @property
    def by(self) -> str:
        """The view: "running", "feature", "step" or "cell"."""
        return self.settings["by"]

    @cached_property
    def mask(self) -> np.ndarray:
        """Rows by players: False where a player lies past the end of its sequence."""
        if self.by in ("running", "feature"):
            return np.ones(self.values.shape[:2], dtype=bool)
        steps = np.arange(len(self.players)) // len(self._step_players)
        return steps < self.table[LENGTH].to_numpy()[:, None]

    @property
    def plot(self) -> "SequencePlots":
        """The plots along sequences, such as `result.plot.stacked(sequence=0)`, and all others."""
        from probshap.sequences.plots import SequencePlots

        return SequencePlots(self)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Each value's `mean`, `sd`, equal-tailed `lower` and `upper`, and `mc_error`."""
        return super().summary(prob)[self.mask.ravel().repeat(len(self.outputs))]

    def importance(self, prob: float = 0.95) -> pd.DataFrame:
        """As `summary`, for each player's mean absolute value over the rows that have it."""
        table = super().importance(prob)
        share = pd.Series(self.mask.mean(axis=0), pd.Index(self.players, tupleize_cols=False))
        share = share[table.index.get_level_values("feature")].to_numpy()
        table = table[share > 0].div(share[share > 0], axis=0)
        return table.sort_values("mean", ascending=False, kind="stable")

    def to_frame(self, *, output: Hashable = None) -> pd.DataFrame:
        """The values as a table with a line for each step, or for each sequence if by feature."""
        result = (self if self.by == "feature" else self.by_step).for_output(output)
        return pd.DataFrame(result.values, result.table.index, pd.Index(result.feature_names))

    @cached_property
    def by_step(self) -> Explanation:
        """These values with a row for each step, as the running view has them.

        Steps and cells then have a base value of zero: a row's "prediction" is its step's share.
        """
        if self.by == "running":
            return self
        if self.by == "feature":
            raise ValueError(
                "Values `by='feature'` are for whole sequences, and have no steps. Explain with "
                "`by='running'`, `'cell'` or `'step'`."
            )
        width = len(self._step_players)
        rows, steps = np.nonzero(self.mask[:, ::width])
        cells = rows[:, None], steps[:, None] * width + np.arange(width)
        draws = None if self.draw_array is None else self.draw_array[:, *cells]
        values = self.values[cells]
        return Explanation(
            values=values,
            mc_error=self.mc_error[cells],
            noise=self.noise[cells],
            base_values=np.zeros_like(values[:, 0]),
            predictions=values.sum(axis=1),
            draw_array=draws,
            base_draw_array=None if draws is None else np.zeros_like(draws[:, :, 0]),
            table=self._long_table(rows, steps),
            players=self._step_players,
            outputs=self.outputs,
            settings=self.settings | {"nouns": ["step", "feature"]},
        )

    def steps(self, coalition: Any) -> list[str]:
        """How one sample is drawn when these players are known, a sentence for each stage."""
        if self.by == "running":
            history = "Keep the earlier steps as they are"
            told = self.settings["kind"] != "marginal"
            return [
                history + ", and draw everything given them" * told + ".",
                *super().steps(coalition),
            ]
        sentences = Explanation.steps(
            replace(self, settings=self.settings | {"kind": "marginal"}), coalition
        )
        if self.settings["kind"] == "causal" and len(sentences) > 1 and "Draw" in sentences[-2]:
            sentences[-2] = "Draw the other cells step by step, each given the steps before it."
        return sentences

    @cached_property
    def _step_players(self) -> dict[Hashable, list[Hashable]]:
        """The players of one step, and their features."""
        players = dict(self.settings["step_players"])
        return (
            {"step": [c for own in players.values() for c in own]} if self.by == "step" else players
        )

    def _long_table(self, rows: np.ndarray, steps: np.ndarray) -> pd.DataFrame:
        def along_steps(name: Hashable) -> Any:
            each = [self.table[cell_name(name, t)] for t in range(steps.max() + 1)]
            return pd.concat(each, ignore_index=True).array[steps * len(self) + rows]

        index = pd.MultiIndex.from_arrays(
            [self.table.index[rows], steps], names=["sequence", "step"]
        )
        names = [name for own in self._step_players.values() for name in own]
        return pd.DataFrame({name: along_steps(name) for name in names}, index)
