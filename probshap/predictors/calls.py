"""A model as a function of a table, and what the user asks of it."""

from collections.abc import Hashable, Iterable, Sequence
from dataclasses import dataclass
from numbers import Real
from typing import Any

import numpy as np
from numpy.typing import ArrayLike

from probshap.common.types import Model, ModelFunction
from probshap.predictors.base import Predictor
from probshap.predictors.inputs import Inputs, match_inputs, require_numbers
from probshap.tables import Schema

LOG_HAZARD_RATIO = "log hazard ratio"
BOOSTERS = ("xgboost", "lightgbm", "catboost")
_LIBRARIES = (*BOOSTERS, "statsmodels", "sklearn", "sksurv", "lifelines", "torch", "bambi")


@dataclass(frozen=True)
class OffsetTerm:
    """An exposure or an offset: an encoded column, or else one number for all rows."""

    column: int | None
    number: float = 0.0

    @classmethod
    def read(cls, argument: str, given: Hashable, schema: Schema) -> "OffsetTerm":
        if not isinstance(given, Hashable):
            raise TypeError(
                f"`{argument}` must name a column of `data`, not be a {type(given).__name__}. "
                "Add it to `data` and to the explained rows, and pass its name."
            )
        positional = not isinstance(given, float) and not all(
            isinstance(name, str) for name in schema.names
        )
        if isinstance(given, Real) and not positional:
            return cls(None, float(given))
        column = schema.locate(given, argument)
        require_numbers(schema, [column], f"`{argument}`")
        return cls(column)

    def __call__(self, schema: Schema, samples: np.ndarray) -> np.ndarray:
        if self.column is None:
            return np.full(samples.shape[1:], self.number)
        return schema.columns[self.column].numbers(samples[self.column]).astype(np.float64)


@dataclass(frozen=True)
class Offset:
    """What is added to a model's margin: an offset, plus the log of an exposure."""

    exposure: OffsetTerm | None
    offset: OffsetTerm | None

    @classmethod
    def read(cls, exposure: Hashable, offset: Hashable, schema: Schema) -> "Offset | None":
        if exposure is None and offset is None:
            return None
        return cls(
            None if exposure is None else OffsetTerm.read("exposure", exposure, schema),
            None if offset is None else OffsetTerm.read("offset", offset, schema),
        )

    @property
    def columns(self) -> tuple[int, ...]:
        terms = (self.exposure, self.offset)
        return tuple({term.column for term in terms if term and term.column is not None})

    def __call__(self, schema: Schema, samples: np.ndarray) -> np.ndarray:
        """For samples whose first axis is that of columns."""
        total = self.offset(schema, samples) if self.offset else np.zeros(samples.shape[1:])
        if self.exposure is None:
            return total
        exposure = self.exposure(schema, samples)
        valid = exposure >= 0
        if not valid.all():
            raise ValueError(
                f"`exposure` is {exposure[~valid][0]:.6g} in a row or a sample, but cannot be "
                "negative or missing. If the data hold no such cell, use a family that keeps to "
                "their range, as the default does."
            )
        with np.errstate(divide="ignore"):
            return total + np.log(exposure)

    def require_log_link(self, logarithmic: bool, name: str) -> None:
        if self.exposure and not logarithmic:
            raise ValueError(
                f"`exposure` needs a model with a log link, which this {name} lacks. For a term "
                "that is added to its margin, pass `offset`."
            )


@dataclass(frozen=True)
class Times:
    """The times at which survival is explained. `listed` says that they came as a list."""

    values: tuple[float, ...]
    listed: bool

    @classmethod
    def read(cls, times: float | Iterable[float] | None) -> "Times | None":
        if times is None:
            return None
        array = np.asarray(times)
        numbers = array.dtype.kind in "iuf" and array.ndim < 2 and array.size
        if not (numbers and ((array >= 0) & (array < np.inf)).all()):
            raise ValueError(
                f"`times` must be a number or a list of numbers, in the unit of the durations "
                f"that the model was fitted on and not negative; it is {times!r}."
            )
        return cls(tuple(dict.fromkeys(array.ravel().tolist())), array.ndim == 1)

    def require_within(self, follow_up: float) -> None:
        if max(self.values) > follow_up:
            raise ValueError(
                f"`times` holds {max(self.values)}, but `model` says nothing beyond the end of "
                f"follow-up, at {follow_up:.6g}."
            )

    @property
    def description(self) -> dict[str, Any]:
        """The fields of a `Call` that gives survival at these times."""
        if self.listed:
            named = {"labels": self.values, "noun": "time", "quantity": "survival probability"}
        else:
            named = {"quantity": f"survival probability at time {self.values[0]:g}"}
        return named | {"times": self}


@dataclass(frozen=True)
class CallRequest:
    """The table's schema and the user's options. `probe` holds typical rows, if there are any."""

    schema: Schema
    probe: np.ndarray | None = None
    offset: Offset | None = None
    times: Times | None = None

    @property
    def offset_columns(self) -> tuple[int, ...]:
        """The columns of the exposure and offset, which need not be among the model's features."""
        return self.offset.columns if self.offset else ()

    def match(self, names: Sequence[str] | None, count: int, may_omit: bool = False) -> Inputs:
        return match_inputs(self.schema, names, count, may_omit, self.offset_columns)


@dataclass(frozen=True)
class Call:
    """A model as a function of a table.

    Attributes
    ----------
    classes
        A classifier's labels. `function` gives a probability for each, or for the second of two.
    margins
        A function for the scores that a link maps to the outputs, if the model may have them.
    estimator
        The fitted object whose trees or steps may give the same outputs, if there is one.
    labels, noun
        What the outputs are called and what each one is, where they are not classes.
    probabilities
        Whether outputs that are not classes are probabilities.
    quantity
        The outputs' name, such as "hazard ratio". `label` is the user's, which overrides it.
    offset
        If set, `function` and `margins` take its values after the table.
    path
        How the outputs are computed, for a result's settings.
    """

    name: str
    function: ModelFunction
    inputs: Inputs
    classes: tuple[Hashable, ...] | None = None
    margins: ModelFunction | None = None
    estimator: Model = None
    labels: tuple[Hashable, ...] | None = None
    noun: str = "output"
    probabilities: bool = False
    quantity: str | None = None
    label: str | None = None
    offset: Offset | None = None
    times: Times | None = None
    path: str = Predictor.path
    batch: int = Predictor.batch

    def run(self, schema: Schema, samples: np.ndarray) -> ArrayLike:
        """What `function` returns for `samples` (columns, samples)."""
        return self.function(
            self.inputs.table(schema, samples), *self.extra_arguments(schema, samples)
        )

    def extra_arguments(self, schema: Schema, samples: np.ndarray) -> tuple[np.ndarray, ...]:
        """The arguments that follow the table."""
        return (self.offset(schema, samples),) if self.offset else ()


def library_of(model: object) -> str | None:
    """The package that defines the model's class, or the nearest class that it extends."""
    packages = (cls.__module__.partition(".")[0] for cls in type(model).__mro__)
    return next((package for package in packages if package in _LIBRARIES), None)


def extends(model: object, *names: str) -> bool:
    """Whether the model's class is, or extends, one with such a name."""
    return any(cls.__name__ in names for cls in type(model).__mro__)


def function_name(function: object) -> str:
    name = getattr(function, "__name__", type(function).__name__)
    return "function" if name in ("<lambda>", "partial") else name


def real_labels(recorded: Iterable[Hashable], outcome: Iterable[Hashable]) -> tuple[Hashable, ...]:
    """Classes that a library recorded as text, as the values that the `outcome` held."""
    held = {str(value): value for value in outcome}

    def real(label: Hashable) -> Hashable:
        if not isinstance(label, str):
            return label
        if label in held:
            return held[label]
        flags: dict[str, Hashable] = {"False": False, "True": True}
        return int(label) if label.removeprefix("-").isdecimal() else flags.get(label, label)

    labels = map(real, recorded)
    return tuple(label.item() if isinstance(label, np.generic) else label for label in labels)
