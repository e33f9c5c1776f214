"""Turn the two table files into the tables that the model needs."""

from argparse import Namespace
from collections.abc import Sequence
from dataclasses import dataclass, fields, replace

import networkx as nx
import numpy as np
import pandas as pd

from probshap.cli.column_types import Requirement, convert, observed_text
from probshap.cli.graph_file import read_graph
from probshap.cli.level_probing import candidate_readings, choose_readings
from probshap.cli.lightgbm_categories import assign_levels
from probshap.cli.messages import notify
from probshap.cli.numbers_and_dates import mostly_numbers, with_decimal_mark
from probshap.cli.signature import Signature, signature
from probshap.cli.table_file import Format, RawTable, read_table_file
from probshap.common.checks import listing
from probshap.common.types import Model
from probshap.results.sampling import MOST_GROUPS
from probshap.results.words import count

_SUMMARY_WORD = r"(?i)(grand |sub)?(totals?|sum|average|mean):?"
_ROUNDING = 1e-3


@dataclass(frozen=True)
class InputTables:
    """The command's inputs. `spelling` maps the names in options and `graph` to column names."""

    train: pd.DataFrame
    rows: pd.DataFrame
    reference: pd.DataFrame | None
    weights: pd.Series | None
    clusters: np.ndarray | None
    row_clusters: np.ndarray | None
    by: pd.Series | None
    graph: nx.MultiDiGraph | None
    spelling: dict[str, str]

    def column_names(self, typed: list[str]) -> list[str]:
        """Names from the options, as the tables spell them. A group's name is left as it is."""
        return [self.spelling.get(name, name) for name in typed]


def read_tables(options: Namespace, predictor: Model) -> InputTables:
    model = signature(predictor)
    train, rows, reference, graph = _read_files(options, model)
    named = _graph_columns(options, train, graph)
    inputs = _model_inputs(options, model, train, list(named.values()))
    extra_inputs = _exposure_and_offset(options, train)
    order = _feature_order(
        options, model, train, inputs, [*named.values()], [*extra_inputs.values()]
    )
    source = "the model" if model.names else f"{train.path} (see --columns)"
    row_columns = rows.require(order, source)
    label = None if options.index is None else rows.require([options.index], "--index")[0]
    names = _model_spelling(model, inputs, order)

    numeric = [i for i, name in enumerate(order) if mostly_numbers(observed_text(train, name))]
    weights = train.require([options.weights] if options.weights else [], "--weights")
    train = with_decimal_mark(train, [*(order[i] for i in numeric), *weights])

    categorical = train.require(options.categorical, "--categorical")
    required = _recorded_requirements(model, train, inputs, categorical)
    if train.typed:
        required = dict.fromkeys(categorical, Requirement("category")) | required
    else:
        unknown = [name for name in order if name not in required]
        readings = {name: candidate_readings(train, name, name in categorical) for name in unknown}
        readings |= {name: [requirement] for name, requirement in required.items()}
        spelling = {name: names[name] for name in inputs}
        required = choose_readings(predictor, train, readings, spelling)
    train_features = _features(train, order, [required.get(name) for name in order])
    known = {name: found for name, found in required.items() if found != Requirement("category")}
    of_rows = [known.get(name) or Requirement.like(train_features[name]) for name in order]

    def read_like_train(raw: RawTable) -> pd.DataFrame:
        columns = raw.require(order, source)
        raw = with_decimal_mark(raw, [columns[i] for i in numeric], like=train)
        return _features(raw, columns, of_rows)

    def for_model(features: pd.DataFrame, raw: RawTable) -> pd.DataFrame:
        index = _labels(raw, options.index and raw.find(options.index))
        return features.set_axis(list(names.values()), axis=1).set_axis(index)

    row_features = read_like_train(rows)
    labels, by = _labels(rows, label), _groups(rows, options.by, row_features)
    if labels.has_duplicates:
        repeated = listing(labels[labels.duplicated()].unique(), 3)
        notify(
            "warning", f"--index repeats {repeated}, so only their order tells those rows apart."
        )
    used = {
        *order,
        *row_columns,
        label,
        None if by is None else by.name,
        *_non_feature_columns(options, train),
    }
    _note_unused(train.names + rows.names, used)
    return InputTables(
        for_model(train_features, train),  # Repeated labels in its index may mark clusters.
        for_model(row_features, rows),
        None if reference is None else for_model(read_like_train(reference), reference),
        convert(train, weights[0], Requirement("number")) if weights else None,
        _clusters(train, options.clusters),
        _clusters(rows, options.clusters and rows.find(options.clusters)),
        None if by is None else by.set_axis(labels),
        graph,
        {typed: names[name] for typed, name in (named | extra_inputs).items()},
    )


def _feature_order(
    options: Namespace,
    model: Signature,
    train: RawTable,
    inputs: list[str],
    named: list[str],
    extra_inputs: list[str],
) -> list[str]:
    """All features, in the table's order if the model takes its columns by name."""
    if model.names:
        chosen = {*inputs, *named, *extra_inputs, *train.require(options.columns, "--columns")}
        return [name for name in train.names if name in chosen]
    order = list(dict.fromkeys([*inputs, *extra_inputs]))
    if extra := [name for name in named if name not in order]:
        raise ValueError(f"--columns omits {listing(extra)}, which another option names.")
    return order


def _read_files(
    options: Namespace, model: Signature
) -> tuple[RawTable, RawTable, RawTable | None, nx.MultiDiGraph | None]:
    """The training table, the rows, the reference rows and the graph."""
    names = [*(model.names or ()), *options.columns, *options.categorical]
    names += [name for step in options.ordering or () for name in step]
    names += [name for _, members in options.groups for name in members]
    words = "".join([*model.words, *names])
    graph = None if options.graph is None else read_graph(options.graph, words)
    train_format, rows_format = _formats(options)
    train = read_table_file(options.train, train_format, [*names, *(graph or ())], words)
    rows = read_table_file(options.rows, rows_format, train.names, words)
    reference = None
    if options.reference is not None:
        reference = read_table_file(options.reference, rows_format, train.names, words)
    return train, rows, reference, graph


def _recorded_requirements(
    model: Signature, train: RawTable, inputs: list[str], categorical: list[str]
) -> dict[str, Requirement]:
    """The types that the model records for its `inputs`, adjusted for `--categorical`."""
    requirements = {inputs[j]: requirement for j, requirement in model.requirements.items()}
    declared = [name for name in inputs if name in categorical]
    if model.unassigned_levels:
        requirements |= assign_levels(model, train, inputs, declared)
    numeric = [
        name for name in declared if name in requirements and requirements[name].kind == "number"
    ]
    if numeric and model.library in ("xgboost", "lightgbm"):
        raise ValueError(f"The model takes {listing(numeric)} as numbers; drop --categorical.")
    requirements |= {
        name: replace(requirements[name], kind="category")
        for name in declared
        if name in requirements
    }
    return {name: requirement for name, requirement in requirements.items() if name not in numeric}


def _groups(rows: RawTable, name: str | None, features: pd.DataFrame) -> pd.Series | None:
    """The column `--by`. Unless it is a feature, only its blank cells are missing."""
    if name is None:
        return None
    (column,) = rows.require([name], "--by")
    cells = features[column] if column in features else rows.text(column).replace("", np.nan)
    groups = cells.nunique(dropna=False)
    if groups > MOST_GROUPS:
        raise ValueError(
            f"--by {column} makes {groups:,} groups, and the limit is {MOST_GROUPS}. Add a "
            "column that bins its values."
        )
    return cells


def _clusters(raw: RawTable, name: str | None) -> np.ndarray | None:
    if name is None:
        return None
    labels = raw.text(raw.require([name], "--clusters")[0]).fillna("")
    blank = labels == ""
    if blank.any():
        raise ValueError(f"{raw.place(blank.idxmax())} has no label in the column of --clusters.")
    return labels.to_numpy()


def _note_unused(names: list[str], used: set[str | None]) -> None:
    if unused := [name for name in dict.fromkeys(names) if name not in used]:
        notify("note", f"Left out the columns that the model does not use: {listing(unused, 20)}.")


def _formats(options: Namespace) -> list[Format]:
    """The format of the training table, and that of the explained and the reference rows."""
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


def _graph_columns(
    options: Namespace, train: RawTable, graph: nx.MultiDiGraph | None
) -> dict[str, str]:
    """The columns in the ordering, graph, groups and mediators: from typed to actual names."""
    groups = dict(options.groups)
    if graph is not None:  # A DOT node may be named by its label.
        labels = {n: label for n, label in graph.nodes(data="label") if label and not train.find(n)}
        nx.relabel_nodes(
            graph, {n: label for n, label in labels.items() if n not in groups}, copy=False
        )
    sources = {
        "--ordering": [n for step in options.ordering or () for n in step if n not in groups],
        "--graph": [name for name in graph or () if name not in groups],
        "--groups": [name for members in groups.values() for name in members],
        "--through": [n for _, members in options.through for n in members if n not in groups],
    }
    return {
        name: train.require([name], option)[0]
        for option, listed in sources.items()
        for name in listed
    }


def _exposure_and_offset(options: Namespace, train: RawTable) -> dict[str, str]:
    """The columns of the exposure and the offset, unless they are numbers."""
    given = {"--exposure": options.exposure, "--offset": options.offset}
    return {
        name: train.require([name], option)[0]
        for option, name in given.items()
        if name is not None and (train.find(name) or pd.isna(pd.to_numeric(name, errors="coerce")))
    }


def _non_feature_columns(options: Namespace, train: RawTable) -> list[str | None]:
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
        reserved = [
            *_non_feature_columns(options, train),
            *_exposure_and_offset(options, train).values(),
        ]
        has_graph = options.ordering or options.graph
        others = [name for name in train.names if name not in reserved]
        inputs = train.require([n for n in others if n in named or not has_graph], "")
    if model.count not in (None, len(inputs)):
        raise ValueError(
            f"The model takes {model.count} unnamed columns, but would get {len(inputs)}: "
            f"{listing(inputs)}. List them in its order with --columns."
        )
    if not options.columns:
        notify(
            "note", f"The model names no columns, so it gets {listing(inputs, 20)}; see --columns."
        )
    return inputs


def _model_spelling(model: Signature, inputs: list[str], order: list[str]) -> dict[str, str]:
    """The model's name for each column, except that spaces stay where LightGBM has underscores."""
    pairs = zip(inputs, model.names or inputs, strict=True)
    is_lightgbm = model.library == "lightgbm"
    changed = {
        column: name
        for column, name in pairs
        if not (is_lightgbm and column.replace(" ", "_") == name)
    }
    return {name: changed.get(name, name) for name in order}


def _features(
    raw: RawTable, names: list[str], requirements: Sequence[Requirement | None]
) -> pd.DataFrame:
    pairs = zip(names, requirements, strict=True)
    table = pd.DataFrame({name: convert(raw, name, requirement) for name, requirement in pairs})
    missing = table.isna()
    if not raw.typed:
        empty = missing.all(axis=1)
        if len(names) > 1 and empty.any():
            raise ValueError(
                f"{raw.place(table.index[empty][0])} holds none of the features. If it is a "
                "remark or a heading, delete it."
            )
        if _ends_in_summary(raw, table):
            raise ValueError(
                f"{raw.place(table.index[-1])} looks like a row of totals. Delete it, or move "
                "it up if it is data."
            )
    counts = missing.sum()
    if counts.any():
        where = ", ".join(f"{name!r} ({n:,})" for name, n in counts[counts > 0].head(8).items())
        cells = count(int(counts.sum()), "cell")
        first = raw.place(table.index[missing.any(axis=1)][0])
        notify("note", f"Read {cells} as missing: {where}. The first is in {first}.")
    return table


def _ends_in_summary(raw: RawTable, table: pd.DataFrame) -> bool:
    """Whether the last row is labelled as a summary, or mostly holds the sums of the others."""
    label = raw.cells.iloc[:, 0].str.strip()
    if label.tail(1).str.fullmatch(_SUMMARY_WORD).all() and (label == label.iloc[-1]).sum() == 1:
        return len(table) > 1
    numbers = table.select_dtypes("number").astype(float)
    above, last = numbers.iloc[:-1], numbers.iloc[-1]
    adds_up = np.isclose(last, above.sum(), rtol=_ROUNDING, atol=1e-9 * above.abs().sum())
    stands_out = last.abs() > 2 * above.abs().max()
    return bool((adds_up & stands_out).any() and (adds_up | last.isna()).mean() >= 0.5)


def _labels(raw: RawTable, name: str | None) -> pd.Index:
    if name is None:
        return pd.RangeIndex(len(raw.cells))
    return pd.Index(raw.cells[name] if raw.typed else raw.text(name), name=name)
