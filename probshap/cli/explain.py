"""The command `probshap explain`."""

from argparse import Namespace
from collections.abc import Hashable
from functools import partial
from tempfile import TemporaryFile
from typing import Any

import networkx as nx
import pandas as pd

from probshap.cli.inputs import InputTables, read_tables
from probshap.cli.messages import deferring_messages, notify, with_option_names
from probshap.cli.model_file import load_model, output_label
from probshap.cli.output_folder import check_folder, show, study_files, write_study
from probshap.common.checks import listing, require_choice, require_share
from probshap.common.types import Model
from probshap.estimands.options import read_effort, read_tolerance
from probshap.explainer import Explainer
from probshap.families.fitting import FAMILIES, fit
from probshap.families.rows import TableRows
from probshap.graphs import ChainGraph
from probshap.results import Explanation, Sensitivity, words
from probshap.results.sampling import read_sampling
from probshap.tables import Training

_EFFORT = ("posterior", "draws", "samples", "max_coalitions")
_PRINTED_PAIRS = 10


def run(options: Namespace) -> None:
    _check(options)
    with deferring_messages():
        model = load_model(options.model)
        tables = read_tables(options, model)
        report_rows = _report_rows(options.report_rows, tables.rows.index)
        explainer = _explainer(options, model, tables)
        if not options.cost:
            options.out.mkdir(parents=True, exist_ok=True)
            TemporaryFile(dir=options.out).close()  # Fail early if the folder is read-only.

    effort = {name: getattr(options, name) for name in _EFFORT}
    details = {
        "decompose": options.decompose,
        "through": _mediators(options, tables),
        "interactions": options.interactions,
    }
    if options.cost:
        cost = explainer.cost(tables.rows, **details, **effort)
        print(with_option_names(str(cost)))
        return
    effort["progress"] = options.progress
    sensitivity = explainer.sensitivity(tables.rows, **effort) if options.sensitivity else None
    result = explainer(
        tables.rows, tolerance=options.tolerance, checkpoint=options.checkpoint, **details, **effort
    )
    _check_output(options)  # Another run may have finished meanwhile.
    _present(options, result, tables, sensitivity, report_rows)


def _present(
    options: Namespace,
    result: Explanation,
    tables: InputTables,
    sensitivity: Sensitivity | None,
    report_rows: bool | list[Hashable],
) -> None:
    """Print the importances, and write the study."""
    clusters, prob, by = tables.row_clusters, options.prob, tables.by
    several_clusters = clusters is None or len(set(clusters)) > 1
    sampling: dict[str, Any] = {"clusters": clusters, "population": several_clusters}
    print(with_option_names(repr(result)))
    population = words.averaged_over(result, read_sampling(result, **sampling))
    show(f"{population}\nMean absolute value:", result.importance(prob, **sampling))
    if by is not None:
        show(f"By {by.name}:", result.importance(prob, by=by, **sampling))
    for mediator in result.mediators:
        show(f"Through {mediator}:", result.through[mediator].importance(prob, **sampling))
    if result.has_interactions and len(result.players) > 1:
        pairs = result.interactions.importance(prob, **sampling)
        show("The strongest interactions:", _first_of_each_output(pairs, _PRINTED_PAIRS))
    write_study(
        options.out,
        result,
        prob,
        sensitivity,
        rows=report_rows,
        title=options.title,
        by=by,
        **sampling,
    )
    if report_rows is False:
        notify("note", "The report shows no individual rows; --report-rows adds them.")


def _first_of_each_output(table: pd.DataFrame, count: int) -> pd.DataFrame:
    if "output" in table.index.names:
        return table.groupby(level="output").head(count)
    return table.head(count)


def _check(options: Namespace) -> None:
    """Check the options that do not depend on the input files."""
    if options.ordering and options.graph:
        raise ValueError("Pass --ordering or --graph, not both.")
    if options.kind == "causal" and not (options.ordering or options.graph):
        raise ValueError(
            'Causal values need --ordering, such as "age, sex > bmi", and --confounding if a step '
            "has several members; or a --graph file. Without them, choose --kind conditional, or "
            "--kind marginal as in shap."
        )
    if options.confounding is not None and not options.ordering:
        raise ValueError("--confounding needs --ordering, whose steps it describes.")
    if options.undirected and not options.graph:
        raise ValueError("--undirected needs --graph, whose edges it describes.")
    if options.family is not None:
        require_choice("family", options.family, FAMILIES)
    if options.interactions and options.asymmetric:
        raise ValueError("Interactions are defined for symmetric values only; drop --asymmetric.")
    for option, entries in (("--groups", options.groups), ("--through", options.through)):
        names = pd.Index([name for name, _ in entries])
        if names.has_duplicates:
            raise ValueError(f"{option} repeats the name {listing(names[names.duplicated()])}.")
    read_effort(options.posterior, options.draws, options.samples, options.max_coalitions, None)
    read_tolerance(options.tolerance)
    require_share("prob", options.prob)
    _check_output(options)


def _check_output(options: Namespace) -> None:
    files = study_files(bool(options.through), options.interactions)
    check_folder(options.out, files, options.overwrite)


def _mediators(options: Namespace, tables: InputTables) -> dict[str, list[str]]:
    """The argument `through`. A mediator that is one column is named as the table spells it."""
    mediators = {}
    for name, members in options.through:
        columns = tables.column_names(members)
        mediators[columns[0] if members == [name] else name] = columns
    return mediators


def _explainer(options: Namespace, model: Model, tables: InputTables) -> Explainer:

    def column_or_number(text: str | None) -> str | float | None:
        return None if text is None else tables.spelling.get(text) or float(text)

    graph, times = None, options.times
    if options.ordering:
        graph = ChainGraph(map(tables.column_names, options.ordering), options.confounding)
    elif tables.graph is not None:
        edges = nx.relabel_nodes(tables.graph, tables.spelling)
        graph = ChainGraph.from_graph(edges, undirected=options.undirected)
    make = partial(
        Explainer,
        model,
        graph=graph,
        asymmetric=options.asymmetric,
        groups={name: tables.column_names(members) for name, members in options.groups},
        output=output_label(model, options.output),
        scale=options.scale,
        link=options.link,
        label=options.label,
        exposure=column_or_number(options.exposure),
        offset=column_or_number(options.offset),
        times=times[0] if times and len(times) == 1 else times,
        reference=tables.reference,
        seed=options.seed,
    )
    training = Training.read(tables.train, tables.weights, "data", tables.clusters)
    if options.family is None:
        return make(TableRows(training), kind=options.kind)
    make(TableRows(training), kind="marginal")  # This fits nothing, so mistakes show early.
    weights, clusters = tables.weights, tables.clusters
    features = fit(
        tables.train, options.family, weights=weights, clusters=clusters, seed=options.seed
    )
    return make(features, kind=options.kind)


def _report_rows(texts: list[str] | None, index: pd.Index) -> bool | list[Hashable]:
    if not texts:
        return texts is not None
    labels = {words.label(label): label for label in index}
    repeated = {words.label(label) for label in index[index.duplicated()]}
    for text in texts:
        require_choice("--report-rows", text, labels)
        if text in repeated:
            raise ValueError(f"--report-rows names {text!r}, which labels several rows.")
    return [labels[text] for text in texts]
