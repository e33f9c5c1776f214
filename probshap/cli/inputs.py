"""From two table files to the tables that the model needs."""

from argparse import Namespace
from dataclasses import dataclass, fields

import numpy as np
import pandas as pd

from probshap.cli.cells import Need, convert, require_clear_points
from probshap.cli.messages import say
from probshap.cli.reading import Format, Sheet, read_sheet
from probshap.cli.signature import Signature, needs_of
from probshap.common.checks import listing
from probshap.results.words import count

_SUMMARY_WORD = r"(?i)(grand |sub)?(totals?|sum|average|mean):?"
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Tables:
    """`spelling` maps the names in the options to those of the tables' columns."""

    train: pd.DataFrame
    rows: pd.DataFrame
    weights: pd.Series | None
    spelling: dict[str, str]


def read_tables(options: Namespace, model: Signature) -> Tables:
    train, rows = map(read_sheet, (options.train, options.rows), _formats(options))
    named = _named(options, train)
    inputs = _model_inputs(options, model, train, list(named.values()))
    chosen = {*inputs, *train.require(options.columns, "--columns"), *named.values()}
    # A model that goes by name leaves the table's order as it is, as in Python.
    order = [name for name in train.names if name in chosen] if model.names else inputs
    if extra := [name for name in named.values() if name not in order]:
        raise ValueError(f"--columns omits {listing(extra)}, which --ordering or --groups names.")
    own = rows.require(order, "the model" if model.names else f"{train.path} (see --columns)")
    label = None if options.index is None else rows.require([options.index], "--index")[0]

    needs = needs_of(model, inputs, train.require(options.categorical, "--categorical"))
    first = _features(train, order, [needs.get(name) for name in order])
    known = {name: need for name, need in needs.items() if need != Need("category")}
    second = _features(rows, own, [known.get(name) or Need.like(first[name]) for name in order])
    weights = _weights(train, options.weights)
    _note_unused(train.names + rows.names, {*order, *own, label, *_bookkeeping(options, train)})

    names = _model_spelling(model, inputs, order)
    return Tables(
        first.set_axis(list(names.values()), axis=1),
        second.set_axis(list(names.values()), axis=1).set_axis(_labels(rows, label)),
        weights,
        {typed: names[name] for typed, name in named.items()},
    )


def _weights(train: Sheet, name: str | None) -> pd.Series | None:
    if name is None:
        return None
    return convert(train, train.require([name], "--weights")[0], Need("number"))


def _note_unused(names: list[str], used: set[str | None]) -> None:
    if unused := [name for name in dict.fromkeys(names) if name not in used]:
        say("note", f"Left out the columns that the model does not use: {listing(unused, 20)}.")


def _formats(options: Namespace) -> list[Format]:
    """The format of the training table, and that of the rows."""
    given = {f.name: getattr(options, f.name) for f in fields(Format) if f.name != "missing"}
    for name, values in given.items():
        if values and len(values) > 2:
            flag = name.replace("_", "-")
            raise ValueError(f"--{flag} takes one value, or two: for --train and for --rows.")
    formats = [
        Format(missing=options.missing, **{name: v[i] for name, v in given.items() if v})
        for i in (0, -1)
    ]
    if any(format.thousands == (format.decimal or ".") for format in formats):
        raise ValueError("--thousands and --decimal must differ, as in --thousands . --decimal ,")
    return formats


def _named(options: Namespace, train: Sheet) -> dict[str, str]:
    """The columns that the ordering and the groups name, as typed and as in the table."""
    groups = dict(options.groups)
    ordered = [name for step in options.ordering or () for name in step if name not in groups]
    grouped = [name for members in groups.values() for name in members]
    named: dict[str, str] = {}
    for option, names in (("--ordering", ordered), ("--groups", grouped)):
        named |= zip(dict.fromkeys(names), train.require(names, option), strict=True)
    return named


def _bookkeeping(options: Namespace, train: Sheet) -> list[str | None]:
    return [train.find(name) for name in (options.index, options.weights) if name is not None]


def _model_inputs(
    options: Namespace, model: Signature, train: Sheet, named: list[str]
) -> list[str]:
    """The training table's columns that go to the model, in its order."""
    if model.names:
        return train.require(model.names, "the model")
    inputs = train.require(options.columns, "--columns")
    if not inputs:
        others = [name for name in train.names if name not in _bookkeeping(options, train)]
        inputs = train.require([n for n in others if n in named or not options.ordering], "")
    if model.count not in (None, len(inputs)):
        raise ValueError(
            f"The model takes {model.count} unnamed columns, but would get {len(inputs)}: "
            f"{listing(inputs)}. List them in its order with --columns."
        )
    if not options.columns:
        say("note", f"The model names no columns, so it gets {listing(inputs, 20)}; see --columns.")
    return inputs


def _model_spelling(model: Signature, inputs: list[str], order: list[str]) -> dict[str, str]:
    """Each column's name for the model. LightGBM's underscores go on being spaces."""
    pairs = zip(inputs, model.names or inputs, strict=True)
    changed = {own: name for own, name in pairs if own.replace(" ", "_") != name or not model.needs}
    return {name: changed.get(name, name) for name in order}


def _features(sheet: Sheet, names: list[str], needs: list[Need | None]) -> pd.DataFrame:
    pairs = zip(names, needs, strict=True)
    table = pd.DataFrame({name: convert(sheet, name, need) for name, need in pairs})
    blank = table.isna()
    if not sheet.typed:
        require_clear_points(sheet, list(table.select_dtypes("number")))
        if len(names) > 1 and (empty := blank.all(axis=1)).any():
            raise ValueError(
                f"{sheet.place(table.index[empty][0])} holds none of the features. If it is a "
                "remark or a heading, delete it."
            )
        if _ends_in_summary(sheet, table):
            raise ValueError(
                f"{sheet.place(table.index[-1])} looks like a row of totals. Delete it, or move "
                "it up if it is data."
            )
    if (counts := blank.sum()).any():
        where = ", ".join(f"{name!r} ({n:,})" for name, n in counts[counts > 0].head(8).items())
        cells = count(int(counts.sum()), "cell")
        first = sheet.place(table.index[blank.any(axis=1)][0])
        say("note", f"Read {cells} as missing: {where}. The first is in {first}.")
    return table


def _ends_in_summary(sheet: Sheet, table: pd.DataFrame) -> bool:
    """Whether the last row calls itself a summary, or mostly holds the sums of the others."""
    label = sheet.cells.iloc[:, 0]
    if label.tail(1).str.fullmatch(_SUMMARY_WORD).all() and (label == label.iloc[-1]).sum() == 1:
        return len(table) > 1
    numbers = table.select_dtypes("number").astype(float)
    above, last = numbers.iloc[:-1], numbers.iloc[-1]
    adds_up = np.isclose(last, above.sum(), rtol=_ROUNDING, atol=1e-9 * above.abs().sum())
    stands_out = last.abs() > 2 * above.abs().max()
    return bool((adds_up & stands_out).any() and (adds_up | last.isna()).mean() >= 0.5)


def _labels(sheet: Sheet, name: str | None) -> pd.Index:
    if name is None:
        return pd.RangeIndex(len(sheet.cells))
    labels = pd.Index(sheet.cells[name], name=name)
    if labels.has_duplicates:
        twice = listing(labels[labels.duplicated()].unique(), 3)
        say("warning", f"--index repeats {twice}, so only their order tells those rows apart.")
    return labels
