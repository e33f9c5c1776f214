"""The result of `explain_sequences`."""

from collections.abc import Hashable, Iterable
from dataclasses import fields, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike

from probshap.common.checks import listing, shown
from probshap.results import Explanation, datatree, words
from probshap.results.datatree import flat_index
from probshap.results.steps import known_columns
from probshap.sequences.transitions import cell_name
from probshap.sequences.views import LENGTH

if TYPE_CHECKING:
    from probshap.sequences.plots import SequencePlots


class SequenceExplanation(Explanation):
    """An `Explanation` of sequences, whose steps are counted from zero.

    In the running view a row is one step, labelled by its sequence and step. In the others a row
    is a sequence. Steps and cells past a sequence's end are not its players: they hold zero, and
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
        return cls(**{field.name: getattr(plain, field.name) for field in fields(plain)})

    @property
    def by(self) -> str:
        """The view: "running", "feature", "step" or "cell"."""
        return self.settings["by"]

    @cached_property
    def mask(self) -> np.ndarray:
        """Rows by players: False where a player lies past the end of its sequence."""
        if not self._padded:
            return np.ones(self.values.shape[:2], dtype=bool)
        steps = np.arange(len(self.players)) // len(self._step_players)
        return steps < self.table[LENGTH].to_numpy()[:, None]

    @property
    def owners(self) -> np.ndarray:
        """For each row, a number for its sequence."""
        return pd.factorize(self._labels)[0]

    def widely_shared(self, rows: np.ndarray, least: int) -> "SequenceExplanation":
        row_counts = self.mask[rows].sum(axis=0)
        rare = np.flatnonzero((row_counts > 0) & (row_counts < least))
        return self._trimmed(int(rare[0])) if len(rare) else self

    @property
    def plot(self) -> "SequencePlots":
        """The plots, such as `result.plot.stacked_force(sequence=0)`."""
        from probshap.sequences.plots import SequencePlots

        return SequencePlots(self)

    def summary(self, prob: float = 0.95) -> pd.DataFrame:
        """Each value's `mean`, `sd`, equal-tailed `lower` and `upper`, and `mc_error`."""
        return super().summary(prob)[self.mask.ravel().repeat(len(self.outputs))]

    def importance(self, prob: float = 0.95, **options: Any) -> pd.DataFrame:
        """As `Explanation.importance`, over the rows that have each player."""
        return Explanation.importance(self._trimmed(), prob, **options)

    def to_frame(self, *, output: Hashable = None) -> pd.DataFrame:
        """The values as a table with a line for each step, or by feature for each sequence."""
        result = (self if self.by == "feature" else self.by_step).for_output(output)
        columns = flat_index(result.feature_names, "feature")
        return pd.DataFrame(result.values, result.table.index, columns)

    def sequence(self, label: Hashable = None) -> "SequenceExplanation":
        """One sequence, without padding. If the labels are not numbers, a position also works."""
        known = self._labels.unique()
        if label is None and len(known) == 1:
            label = known[0]
        elif isinstance(label, int) and known.dtype.kind not in "iuf" and label not in known:
            label = known[label] if -len(known) <= label < len(known) else label
        if not isinstance(label, Hashable) or label not in known:
            raise ValueError(
                f"`sequence` cannot be {shown(label)}. Name one of {listing(known.tolist(), 5)}."
            )
        return self.take(self.owners == known.get_loc(label))._trimmed()

    @cached_property
    def by_step(self) -> Explanation:
        """These values with a row for each step, as the running view has them.

        A step's base value is then its sequence's plus the values of the steps before it, so that
        the last step ends at the final prediction.
        """
        if self.by == "running":
            return self
        if self.by == "feature":
            raise ValueError(
                "Values `by='feature'` are for whole sequences, and have no steps. Explain with "
                "`by='running'`, `'cell'` or `'step'`."
            )
        width = len(self._step_players)
        rows, steps = self.step_rows()
        cells = rows[:, None], steps[:, None] * width + np.arange(width)

        def starts(values: np.ndarray, base: np.ndarray) -> np.ndarray:
            """Each step's base value, from arrays whose first axis is for draws."""
            return base[:, rows] + (values.cumsum(axis=2) - values)[:, rows, steps * width]

        base, draws = starts(self.values[None], self.base_values[None])[0], self.draw_array
        arrays = {
            "values": self.values[cells],
            "mc_error": self.mc_error[cells],
            "noise": self.noise[cells],
            "base_values": base,
            "predictions": base + self.values[cells].sum(axis=1),
        }
        if draws is not None and self.base_draw_array is not None:
            arrays["draw_array"] = draws[:, *cells]
            arrays["base_draw_array"] = starts(draws, self.base_draw_array)
        return Explanation(
            tree=datatree.make_tree(datatree.lay_out(arrays)),
            table=self._long_table(rows, steps),
            players=self._step_players,
            outputs=self.outputs,
            settings=self.settings | {"nouns": ["step", "feature"]},
        )

    def step_rows(self) -> tuple[np.ndarray, ...]:
        """For each row of `by_step`: the position of its sequence in this result, and its step."""
        return np.nonzero(self.mask[:, :: len(self._step_players)])

    def steps(self, coalition: Iterable[Hashable]) -> list[str]:
        """How one sample is drawn when these players are known, a sentence for each stage."""
        marginal = self.settings["kind"] == "marginal"
        if self.by == "running":
            given = "" if marginal else ", and make every draw given them"
            return [f"Keep the earlier steps as they are{given}.", *super().steps(coalition)]
        known = words.series(known_columns(self, coalition))
        fix = [f"Set {known} as in the sequence."] if known else []
        draw = "Draw the other cells step by step, each given the steps before it."
        if marginal:
            return ["Draw a whole sequence, step by step.", *fix, "Predict."]
        return [*fix, draw, "Predict."]

    @property
    def _labels(self) -> pd.Index:
        """Each row's sequence."""
        index = self.table.index
        return index.get_level_values("sequence") if self.by == "running" else index

    @property
    def _padded(self) -> bool:
        return self.by in ("step", "cell")

    @cached_property
    def _step_players(self) -> dict[Hashable, list[Hashable]]:
        """The players of one step, and their features."""
        players = dict(self.settings["step_players"])
        if self.by == "step":
            return {"whole step": [name for members in players.values() for name in members]}
        return players

    def _trimmed(self, count: int | None = None) -> "SequenceExplanation":
        """The first `count` players, or by default those that any row has."""
        count = count or int(self.mask.any(axis=0).sum())
        if count == len(self.players):
            return self
        players = dict(list(self.players.items())[:count])
        return replace(
            self,
            tree=self.tree.isel(feature=slice(count)),
            players=players,
            table=self.table[[LENGTH, *(name for members in players.values() for name in members)]],
        )

    def _long_table(self, rows: np.ndarray, steps: np.ndarray) -> pd.DataFrame:
        def along_steps(name: Hashable) -> ArrayLike:
            columns = [self.table[cell_name(name, t)] for t in range(steps.max() + 1)]
            return pd.concat(columns, ignore_index=True).array[steps * len(self) + rows]

        labels = [self.table.index[rows], steps]
        index = pd.MultiIndex.from_arrays(labels, names=["sequence", "step"])
        names = [name for members in self._step_players.values() for name in members]
        return pd.DataFrame({name: along_steps(name) for name in names}, index)
