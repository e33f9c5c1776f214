"""Read sequences from lists, padded arrays and long tables."""

from collections.abc import Hashable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from probshap.common.checks import listing, suggestion
from probshap.tables.containers import as_array, as_frame

_FORMS = (
    "a list of arrays of steps by features, a pair `(padded, lengths)`, or a long table with "
    "`identifier` and `step` columns"
)


@dataclass(frozen=True)
class Sequences:
    """Sequences without padding, one after another.

    Attributes
    ----------
    cells
        All steps by features, as a DataFrame or an array.
    lengths, labels
        One for each sequence.
    step_labels
        For a long table, each step's label, named after its column.
    """

    cells: pd.DataFrame | np.ndarray
    lengths: np.ndarray
    labels: pd.Index
    step_labels: pd.Index | None = None

    def __len__(self) -> int:
        return len(self.lengths)

    @cached_property
    def starts(self) -> np.ndarray:
        return np.cumsum(self.lengths) - self.lengths

    @cached_property
    def owner(self) -> np.ndarray:
        """The number of each step's sequence."""
        return np.repeat(np.arange(len(self)), self.lengths)

    @cached_property
    def position(self) -> np.ndarray:
        """Each step's position in its sequence, from zero."""
        return np.arange(len(self.owner)) - self.starts[self.owner]

    @property
    def index(self) -> pd.MultiIndex:
        return pd.MultiIndex.from_arrays(
            [self.labels[self.owner], self.position], names=["sequence", "step"]
        )

    def named(self, names: Sequence[Hashable] | None) -> "Sequences":
        """These sequences, with names for the features of an array."""
        if names is None:
            return self
        if isinstance(self.cells, pd.DataFrame):
            raise ValueError("`feature_names` is for arrays, and `train` has column names already.")
        if not isinstance(names, str):
            names = list(names)
        if isinstance(names, str) or len(names) != self.cells.shape[1]:
            raise ValueError(
                f"`feature_names` must list the {self.cells.shape[1]} features, not {names!r}."
            )
        return replace(self, cells=as_frame(self.cells, "train").set_axis(names, axis=1))


def read_sequences(
    data: Any, argument: str, identifier: Hashable | None = None, step: Hashable | None = None
) -> Sequences:
    """Read any accepted form. `identifier` and `step` name the columns of a long table."""
    if hasattr(data, "columns"):
        return _read_long(as_frame(data, argument), argument, identifier, step)
    if isinstance(data, tuple) and len(data) == 2 and np.ndim(data[0]) == 3:
        return _read_padded(as_array(data[0]), np.asarray(data[1]), argument)
    if isinstance(data, Mapping | pd.Series):
        labels = pd.Index(list(data.keys()), tupleize_cols=False)
        return _read_list([each for _, each in data.items()], labels, argument)
    if hasattr(data, "shape") and len(data.shape) == 3:
        array = as_array(data)
        _refuse_padding(array, argument)
        return _read_padded(array, np.full(len(array), array.shape[1]), argument)
    if isinstance(data, list | tuple) or np.ndim(data) == 1:
        return _read_list(list(data), pd.RangeIndex(len(data)), argument)
    shape = f" of shape {data.shape}" if hasattr(data, "shape") else ""
    raise TypeError(
        f"`{argument}` must be {_FORMS}, not {type(data).__name__}{shape}. Put a single sequence "
        "in a list."
    )


def _read_list(items: list[Any], labels: pd.Index, argument: str) -> Sequences:
    if not items:
        raise ValueError(f"`{argument}` is empty; pass at least one sequence.")
    if labels.has_duplicates:
        twice = listing(labels[labels.duplicated()].unique().tolist())
        raise ValueError(f"`{argument}` has more than one sequence labelled {twice}; relabel them.")
    named = all(hasattr(item, "columns") for item in items)
    items = [item if named else as_array(item) for item in items]
    for label, item in zip(labels.tolist(), items, strict=True):
        if len(item.shape) != 2 or not all(item.shape):
            raise ValueError(
                f"Sequence {label!r} of `{argument}` has shape {item.shape}; each must be steps by "
                "features, with at least one of each. For a single feature, use `x[:, None]`."
            )
        if item.shape[1] != items[0].shape[1] or (
            named and set(item.columns) != set(items[0].columns)
        ):
            raise ValueError(
                f"Sequence {label!r} of `{argument}` has other features than the first one; give "
                f"all of them the same {items[0].shape[1]}."
            )
    if named:
        cells = pd.concat([as_frame(item, argument) for item in items], ignore_index=True)
    else:
        cells = np.concatenate(items)
    return Sequences(cells, np.array([len(item) for item in items]), labels)


def _read_padded(padded: np.ndarray, lengths: np.ndarray, argument: str) -> Sequences:
    """`lengths` may instead be a mask of the real steps, as for padding at the start."""
    count, longest = padded.shape[:2]
    if not padded.size:
        raise ValueError(f"`{argument}` is empty: its shape is {padded.shape}.")
    if lengths.shape == (count, longest) and np.isin(lengths, [0, 1]).all():
        real = lengths.astype(bool)
        lengths = real.sum(axis=1)
    elif lengths.shape == (count,) and lengths.dtype.kind in "iuf":
        real = np.arange(longest) < lengths[:, None]
    else:
        raise ValueError(
            f"`{argument}` pads {count} sequences, so it needs {count} lengths or a mask of shape "
            f"{(count, longest)}, not {lengths.dtype} of shape {lengths.shape}."
        )
    wrong = (lengths < 1) | (lengths != real.sum(axis=1))
    if wrong.any():
        raise ValueError(
            f"`{argument}` gives sequence {wrong.argmax()} the length {lengths[wrong][0]}; each "
            f"must be a whole number from 1 to {longest}."
        )
    return Sequences(padded[real], real.sum(axis=1), pd.RangeIndex(count))


def _refuse_padding(array: np.ndarray, argument: str) -> None:
    """Refuse an array with runs of all-zero, all -1 or all-NaN steps at one end only."""
    if array.dtype.kind not in "biuf" or not array.size:
        return
    for is_filler in (array == 0, array == -1, np.isnan(array)):
        empty = is_filler.all(axis=2).astype(int)
        change = np.diff(empty, axis=1)
        at_an_end = (change >= 0).all() or (change <= 0).all()
        # Two sequences of one yes-or-no feature could well end in "no" by chance.
        if at_an_end and change.any() and empty.sum() * array.shape[2] >= 4:
            raise ValueError(
                f"`{argument}` looks padded: sequence {change.any(axis=1).argmax()} has empty "
                "steps at one end. Pass `(padded, lengths)`, with full lengths if they are real."
            )


def _read_long(
    frame: pd.DataFrame, argument: str, identifier: Hashable | None, step: Hashable | None
) -> Sequences:
    if identifier is None and step is None and frame.index.nlevels == 2:
        identifiers, times = (frame.index.get_level_values(level) for level in (0, 1))
    elif identifier is None or step is None:
        raise ValueError(
            f"`{argument}` is a table, so name its `identifier` and `step` columns, or make them "
            "its index. Put a single sequence in a list."
        )
    else:
        identifiers = _key_column(frame, "identifier", identifier, argument)
        times = _key_column(frame, "step", step, argument)
        frame = frame.drop(columns=[identifier, step], errors="ignore")
    if identifiers.hasnans or times.hasnans:
        raise ValueError(f"`{argument}` has rows without an identifier or a step; drop them.")
    if times.inferred_type in ("string", "mixed", "mixed-integer"):
        raise TypeError(
            f"The steps of `{argument}` are text, such as {times[0]!r}, which has no clear order. "
            "Turn them into numbers or dates."
        )
    keys = pd.MultiIndex.from_arrays([identifiers, times])
    if keys.has_duplicates:
        twice = keys[keys.duplicated()].tolist()
        raise ValueError(
            f"`{argument}` has several rows for the identifier and step {listing(twice, 3)}; give "
            "each row of a sequence its own step."
        )
    owner, labels = pd.factorize(identifiers)
    order = np.lexsort([pd.factorize(times, sort=True)[0], owner])
    cells = frame.iloc[order].reset_index(drop=True)
    return Sequences(cells, np.bincount(owner), pd.Index(labels), times[order])


def _key_column(frame: pd.DataFrame, role: str, name: Hashable, argument: str) -> pd.Index:
    if name in frame.columns:
        return pd.Index(frame[name])
    if name in frame.index.names:
        return frame.index.get_level_values(name)
    raise ValueError(
        f"`{role}` is {name!r}, which is not a column of `{argument}`. "
        f"{suggestion(name, frame.columns)}"
    )
