"""From two table files to the tables that the model needs."""

from argparse import Namespace
from dataclasses import dataclass, fields, replace
from typing import Any

import networkx as nx
import numpy as np
import pandas as pd

from probshap.cli.column_types import Requirement, convert, filled
from probshap.cli.graph_file import read_graph
from probshap.cli.level_probing import choose, readings
from probshap.cli.lightgbm_categories import place_levels
from probshap.cli.messages import say
from probshap.cli.numbers_and_dates import mostly_numbers, with_decimal_mark
from probshap.cli.signature import Signature, signature
from probshap.cli.table_file import Format, RawTable, read_sheet
from probshap.common.checks import listing
from probshap.results.sampling import MOST_GROUPS
from probshap.results.words import count

_SUMMARY_WORD = r"(?i)(grand |sub)?(totals?|sum|average|mean):?"
_ROUNDING = 1e-3


@dataclass(frozen=True)
class Tables:
    """`spelling` maps the names in the options and in `graph` to those of the tables' columns."""

    train: pd.DataFrame
    rows: pd.DataFrame
    weights: pd.Series | None
    clusters: np.ndarray | None
    row_clusters: np.ndarray | None
    by: pd.Series | None
    graph: nx.MultiDiGraph | None
    spelling: dict[str, str]


def read_tables(options: Namespace, predictor: Any) -> Tables:
    model = signature(predictor)
    train, rows, graph = _read_files(options, model)
    named = _named(options, train, graph)
    inputs = _model_inputs(options, model, train, list(named.values()))
    beside = _beside(options, train)
    order = _feature_order(options, model, train, inputs, [*named.values()], [*beside.values()])
    own = rows.require(order, "the model" if model.names else f"{train.path} (see --columns)")
    label = None if options.index is None else rows.require([options.index], "--index")[0]
    names = _model_spelling(model, inputs, order)

    numeric = [i for i, name in enumerate(order) if mostly_numbers(filled(train, name))]
    weights = train.require([options.weights] if options.weights else [], "--weights")
    train = with_decimal_mark(train, [*(order[i] for i in numeric), *weights])
    rows = with_decimal_mark(rows, [own[i] for i in numeric], like=train)

    categorical = train.require(options.categorical, "--categorical")
    needs = _recorded_needs(model, train, inputs, categorical)
    if train.typed:
        needs = dict.fromkeys(categorical, Requirement("category")) | needs
    else:
        ways = {n: readings(train, n, n in categorical) for n in order if n not in needs}
        ways |= {name: [need] for name, need in needs.items()}
        needs = choose(predictor, train, ways, {name: names[name] for name in inputs})
    first = _features(train, order, [needs.get(name) for name in order])
    known = {name: need for name, need in needs.items() if need != Requirement("category")}
    second = _features(
        rows, own, [known.get(name) or Requirement.like(first[name]) for name in order]
    )

    labels, by = _labels(rows, label), _groups(rows, options.by, second)
    train_label = options.index and train.find(options.index)  # Repeats may mark clusters.
    if labels.has_duplicates:
        twice = listing(labels[labels.duplicated()].unique(), 3)
        say("warning", f"--index repeats {twice}, so only their order tells those rows apart.")
    used = {*order, *own, label, None if by is None else by.name, *_bookkeeping(options, train)}
    _note_unused(train.names + rows.names, used)
    return Tables(
        first.set_axis(list(names.values()), axis=1).set_axis(_labels(train, train_label)),
        second.set_axis(list(names.values()), axis=1).set_axis(labels),
        convert(train, weights[0], Requirement("number")) if weights else None,
        _clusters(train, options.clusters),
        _clusters(rows, options.clusters and rows.find(options.clusters)),
        None if by is None else by.set_axis(labels),
        graph,
        {typed: names[name] for typed, name in (named | beside).items()},
    )


def _feature_order(
    options: Namespace,
    model: Signature,
    train: RawTable,
    inputs: list[str],
    named: list[str],
    beside: list[str],
) -> list[str]:
    """All features. A model that goes by name leaves the table's order as it is, as in Python."""
    if model.names:
        chosen = {*inputs, *named, *beside, *train.require(options.columns, "--columns")}
        return [name for name in train.names if name in chosen]
    order = list(dict.fromkeys([*inputs, *beside]))
    if extra := [name for name in named if name not in order]:
        raise ValueError(f"--columns omits {listing(extra)}, which the graph or --groups names.")
    return order


def _read_files(options: Namespace, model: Signature) -> tuple[RawTable, RawTable, Any]:
    """The training table, the rows and the graph."""
    names = [*(model.names or ()), *options.columns, *options.categorical]
    names += [name for step in options.ordering or () for name in step]
    names += [name for _, members in options.groups for name in members]
    words = "".join([*model.words, *names])
    graph = None if options.graph is None else read_graph(options.graph, words)
    train_format, rows_format = _formats(options)
    train = read_sheet(options.train, train_format, [*names, *(graph or ())], words)
    return train, read_sheet(options.rows, rows_format, train.names, words), graph


def _recorded_needs(
    model: Signature, train: RawTable, inputs: list[str], categorical: list[str]
) -> dict[str, Requirement]:
    """What the model says of its `inputs`, of which the user calls some `categorical`."""
    needs = {inputs[j]: need for j, need in model.needs.items()}
    declared = [name for name in inputs if name in categorical]
    if model.unplaced:
        needs |= place_levels(model, train, inputs, declared)
    numeric = [name for name in declared if name in needs and needs[name].kind == "number"]
    if numeric and model.library in ("xgboost", "lightgbm"):
        raise ValueError(f"The model takes {listing(numeric)} as numbers; drop --categorical.")
    needs |= {name: replace(needs[name], kind="category") for name in declared if name in needs}
    return {name: need for name, need in needs.items() if name not in numeric}


def _groups(rows: RawTable, name: str | None, features: pd.DataFrame) -> pd.Series | None:
    """The column `--by`. Unless it is a feature, only its blank cells are missing."""
    if name is None:
        return None
    (own,) = rows.require([name], "--by")
    cells = features[own] if own in features else rows.text(own).replace("", np.nan)
    if (found := cells.nunique(dropna=False)) > MOST_GROUPS:
        raise ValueError(
            f"--by {own} makes {found:,} groups, and the limit is {MOST_GROUPS}. Add a column that "
            "holds bands of it."
        )
    return cells


def _clusters(sheet: RawTable, name: str | None) -> np.ndarray | None:
    if name is None:
        return None
    labels = sheet.text(sheet.require([name], "--clusters")[0]).fillna("")
    if (blank := labels == "").any():
        raise ValueError(f"{sheet.place(blank.idxmax())} has no label in the column of --clusters.")
    return labels.to_numpy()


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
    if any(format.thousands and format.thousands == format.decimal for format in formats):
        raise ValueError("--thousands and --decimal must differ, as in --thousands . --decimal ,")
    return formats


def _named(options: Namespace, train: RawTable, graph: nx.MultiDiGraph | None) -> dict[str, str]:
    """The columns that the ordering, the graph and the groups name, as typed and in the table."""
    groups = dict(options.groups)
    if graph is not None:  # A DOT node may be named by its label.
        labels = {n: label for n, label in graph.nodes(data="label") if label and not train.find(n)}
        nx.relabel_nodes(
            graph, {n: own for n, own in labels.items() if n not in groups}, copy=False
        )
    sources = {
        "--ordering": [n for step in options.ordering or () for n in step if n not in groups],
        "--graph": [name for name in graph or () if name not in groups],
        "--groups": [name for members in groups.values() for name in members],
    }
    return {
        name: train.require([name], option)[0] for option, own in sources.items() for name in own
    }


def _beside(options: Namespace, train: RawTable) -> dict[str, str]:
    """The columns of the exposure and the offset, unless they are numbers."""
    given = {"--exposure": options.exposure, "--offset": options.offset}
    return {
        name: train.require([name], option)[0]
        for option, name in given.items()
        if name is not None and (train.find(name) or pd.isna(pd.to_numeric(name, errors="coerce")))
    }


def _bookkeeping(options: Namespace, train: RawTable) -> list[str | None]:
    given = options.index, options.weights, options.clusters
    return [train.find(name) for name in given if name is not None]


def _model_inputs(
    options: Namespace, model: Signature, train: RawTable, named: list[str]
) -> list[str]:
    """The training table's columns that go to the model, in its order."""
    if model.names:
        return train.require(model.names, "the model")
    inputs = train.require(options.columns, "--columns")
    if not inputs:
        apart = [*_bookkeeping(options, train), *_beside(options, train).values()]
        has_graph = options.ordering or options.graph
        others = [name for name in train.names if name not in apart]
        inputs = train.require([n for n in others if n in named or not has_graph], "")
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
    spaces = model.library == "lightgbm"
    changed = {own: name for own, name in pairs if not (spaces and own.replace(" ", "_") == name)}
    return {name: changed.get(name, name) for name in order}


def _features(sheet: RawTable, names: list[str], needs: list[Requirement | None]) -> pd.DataFrame:
    pairs = zip(names, needs, strict=True)
    table = pd.DataFrame({name: convert(sheet, name, need) for name, need in pairs})
    blank = table.isna()
    if not sheet.typed:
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


def _ends_in_summary(sheet: RawTable, table: pd.DataFrame) -> bool:
    """Whether the last row calls itself a summary, or mostly holds the sums of the others."""
    label = sheet.cells.iloc[:, 0].str.strip()
    if label.tail(1).str.fullmatch(_SUMMARY_WORD).all() and (label == label.iloc[-1]).sum() == 1:
        return len(table) > 1
    numbers = table.select_dtypes("number").astype(float)
    above, last = numbers.iloc[:-1], numbers.iloc[-1]
    adds_up = np.isclose(last, above.sum(), rtol=_ROUNDING, atol=1e-9 * above.abs().sum())
    stands_out = last.abs() > 2 * above.abs().max()
    return bool((adds_up & stands_out).any() and (adds_up | last.isna()).mean() >= 0.5)


def _labels(sheet: RawTable, name: str | None) -> pd.Index:
    if name is None:
        return pd.RangeIndex(len(sheet.cells))
    return pd.Index(sheet.cells[name] if sheet.typed else sheet.text(name), name=name)
