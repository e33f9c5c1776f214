"""Models that can only be called."""

from collections.abc import Hashable
from copy import copy
from typing import Any, NoReturn, Self

import numpy as np
from numpy.typing import ArrayLike

from probshap.common.types import ModelFunction, Table
from probshap.predictors.base import Predictor
from probshap.predictors.calls import Call, library_of
from probshap.predictors.consistency import differ, require_function_of_row
from probshap.predictors.outputs import Outputs, from_margins
from probshap.tables import Schema

BATCH_CELLS = 2**22
_ROUNDING = 1e-6


class BlackBox(Predictor):
    """A model that is called on whole tables, which it may modify.

    With a `posterior`, it takes one draw of the parameters before the table.
    """

    def __init__(
        self,
        call: Call,
        schema: Schema,
        probe: np.ndarray,
        output: Hashable | None,
        scale: str | None,
        posterior: dict[str, np.ndarray] | None = None,
    ) -> None:
        self.call, self.schema, self.name, self.posterior = call, schema, call.name, posterior
        self.probe = probe
        self.draws = len(next(iter(posterior.values()))) if posterior else None
        self.batch = min(max(BATCH_CELLS // len(schema), 2**12), call.batch)
        self.path = call.path
        read = {*call.inputs.columns, *(call.offset.columns if call.offset else ())}
        if len(read) < len(schema):
            self.used = np.isin(np.arange(len(schema)), list(read))
        if scale is None and call.probabilities:
            scale = "probability"
        elif scale == "log" and (call.quantity or "").startswith("log "):
            scale = None  # The model's own output is that logarithm.
        samples = probe.T if len(probe) > 1 else probe.T.repeat(2, axis=1)
        labels = self._labels(samples)
        self.choice = Outputs.choose(labels, call.classes is not None, output, scale)
        self.outputs = tuple(labels[k] for k in self.choice.picked)
        self.scale = self.choice.scale
        self.label = call.label or self.choice.name(call.quantity)
        self.classes = labels if self.choice.classes else ()
        self.output_noun = "class" if self.choice.classes else call.noun
        require_function_of_row(self.values, samples, self._show)
        self.require_same_without_zeros(schema)
        self._link = self._margin_link(samples) if self.scale in ("log_odds", "log") else None
        if self.scale != "prediction":
            self.predict(samples)

    def predict(self, samples: np.ndarray, draw: int = 0) -> np.ndarray:
        if self._link and self.call.margins:
            margins = self._numbers(self.call.margins, samples, draw)
            return self.choice.of_margins(margins, self._link).T
        values = self.values(samples, draw)
        if self.choice.needs_probabilities:
            self._require_probabilities(values, samples)
        outputs = self.choice.of_values(values)
        if self.scale not in ("log", "log_odds"):
            return outputs.T
        finite = np.isfinite(outputs).all(axis=0)
        if self.scale == "log" and not finite.all():
            first = finite.argmin()
            raise ValueError(
                f"`scale='log'` needs positive outputs, but `model` returned "
                f"{values[list(self.choice.picked), first].min():.6g} for "
                f"{self._show(samples, first)}. Leave `scale` out to explain the output as it is."
            )
        if not finite.all():
            raise ValueError(
                "`scale='log_odds'` is infinite where `model` gives a probability of exactly 0 "
                f"or 1, as for {self._show(samples, finite.argmin())}. Use `link='logit'`, which "
                "takes log-odds after averaging, or explain the probability itself."
            )
        return outputs.T

    def values(self, samples: np.ndarray, draw: int = 0) -> np.ndarray:
        """All of the model's outputs, as it gives them: (outputs, samples)."""
        values = self.choice.complete(self._numbers(self.call.function, samples, draw))
        if len(values) != len(self.choice.labels):
            raise ValueError(
                f"`model` returned {len(values)} outputs for each row, but should have "
                f"{len(self.choice.labels)}. If it has changed, make a new explainer."
            )
        return values

    def for_rows(self, rows: np.ndarray, schema: Schema) -> Self:
        self.require_same_without_zeros(schema)
        if schema == self.schema:
            return self
        widened = copy(self)
        widened.schema = schema
        return widened

    def require_same_without_zeros(self, schema: Schema) -> None:
        """Samples store no zeros, so the model must treat stored zeros as absent cells."""
        stored = schema.container.with_stored_zeros
        if stored is None or self.traced or self.call.inputs.container == "numbers":
            return
        samples, table = stored.toarray().T.astype(float), stored[:, self.call.inputs.columns]
        with_zeros = self._checked(
            self._on_table(self.call.function, table, samples, 0), samples, 0
        )
        if differ(self._numbers(self.call.function, samples, 0), with_zeros, with_zeros).any():
            raise ValueError(
                "The sparse matrix stores some zeros, and `model` tells these from absent cells. "
                "Pass a dense array with NaN for the absent cells, as XGBoost reads them."
            )

    def _returned(self, function: ModelFunction, samples: np.ndarray, draw: int) -> ArrayLike:
        return self._on_table(function, self.call.inputs.table(self.schema, samples), samples, draw)

    def _on_table(
        self, function: ModelFunction, table: Table, samples: np.ndarray, draw: int
    ) -> ArrayLike:
        if self.posterior is None:
            return function(table, *self.call.extra_arguments(self.schema, samples))
        return function({name: draws[draw].copy() for name, draws in self.posterior.items()}, table)

    def _numbers(self, function: ModelFunction, samples: np.ndarray, draw: int) -> np.ndarray:
        return self._checked(self._returned(function, samples, draw), samples, draw)

    def _checked(self, returned: object, samples: np.ndarray, draw: int) -> np.ndarray:
        """What the model returned, as finite numbers: (outputs, samples)."""
        values, count = _as_floats(returned), samples.shape[1]
        if count == 1 and values.ndim < 2 and values.size:
            values = values.reshape(1, -1)
        if values.ndim not in (1, 2) or len(values) != count or not values.size:
            self._refuse_shape(values.shape, samples, draw)
        values = values.reshape(count, -1).T
        finite = np.isfinite(values)
        if not finite.all():
            first = finite.all(axis=0).argmin()
            raise ValueError(
                f"`model` returned {values[:, first][~finite[:, first]][0]} for "
                f"{self._show(samples, first)}. It must give a finite number for every row, "
                "including mixtures of the explained row with others."
            )
        return values

    def _labels(self, samples: np.ndarray) -> tuple[Hashable, ...]:
        try:
            returned = self._returned(self.call.function, samples, 0)
        except Exception as error:
            error.add_note(
                f"This came from trying `model` on {samples.shape[1]} rows like those of `data`, "
                f"such as {self._show(samples, 0)}."
            )
            raise
        width = len(self._checked(returned, samples, 0))
        if self.call.classes is not None:
            return self.call.classes or tuple(range(max(2, width)))
        if self.call.labels:
            return self.call.labels
        return (None,) if width == 1 else tuple(getattr(returned, "columns", range(width)))

    def _margin_link(self, samples: np.ndarray) -> str | None:
        """The link from the model's margins to its outputs, if it is a usual one.

        Logarithms and log-odds from margins stay finite where an output has rounded to 0 or 1.
        """
        if self.call.margins is None:
            return None
        try:
            margins = self._numbers(self.call.margins, samples, 0)
        except (TypeError, ValueError):  # A subclass or Pipeline may not pass the option on.
            return None
        values = self.values(samples)
        for link in ("sigmoid", "softmax", "exponential"):
            implied = self.choice.complete(from_margins(margins, link))
            allowed = 10 * _ROUNDING * np.abs(values) if link == "exponential" else _ROUNDING
            if implied.shape == values.shape and (np.abs(implied - values) <= allowed).all():
                return link
        return None

    def _require_probabilities(self, values: np.ndarray, samples: np.ndarray) -> None:
        if values.min() < -_ROUNDING or values.max() > 1 + _ROUNDING:
            output, sample = np.unravel_index(np.abs(values - 0.5).argmax(), values.shape)
            raise ValueError(
                f"`scale={self.scale!r}` needs probabilities, but `model` returned "
                f"{values[output, sample]:.6g} for {self._show(samples, sample)}. Leave `scale` "
                "out to explain the output as it is."
            )

    def _refuse_shape(self, shape: tuple[int, ...], samples: np.ndarray, draw: int) -> NoReturn:
        """Bisect the samples to find one for which the model drops or adds a row, and raise."""
        count = samples.shape[1]
        while len(shape) in (1, 2) and samples.shape[1] > 3:
            first, second = np.array_split(samples, 2, axis=1)
            returned = np.shape(self._returned(self.call.function, first, draw))
            samples = second if returned[:1] == first.shape[1:] else first
        raise ValueError(
            f"`model` returned an array of shape {shape} for {count} rows, among them "
            f"{self._show(samples, 0)}. It must return one number, or one row of numbers, for "
            "each row."
        )

    def _show(self, samples: np.ndarray, sample: int | np.integer) -> str:
        row = self.schema.frame(samples[:, sample, None]).to_dict("records")[0]
        return f"the sample {row}"


def _as_floats(returned: Any) -> np.ndarray:
    if library_of(returned) == "torch" and hasattr(returned, "detach"):
        returned = returned.detach().cpu().double().numpy()
    try:
        if returned is not None:
            return np.asarray(returned, dtype=np.float64)
    except (TypeError, ValueError):
        pass
    raise TypeError(
        f"`model` must return numbers, not {returned!r:.80}. For a classifier, pass the model "
        "itself or a function that gives probabilities."
    )
