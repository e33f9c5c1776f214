"""`explain_sequences`, the entry point for sequence models."""

import os
import time
from collections.abc import Callable, Hashable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from probshap.common.checks import require_choice, require_count, require_flag
from probshap.common.types import Model
from probshap.engine import Execution
from probshap.engine.workers import Executor
from probshap.estimands import provenance
from probshap.estimands.explained_rows import warn_of_unseen
from probshap.estimands.options import (
    check_graph,
    read_effort,
    read_link,
    read_tolerance,
    require_graph,
)
from probshap.families import Family
from probshap.graphs import ChainGraph, Players
from probshap.results import build_explanation
from probshap.results.words import count
from probshap.sequences.data import Sequences, read_sequences
from probshap.sequences.explanation import SequenceExplanation
from probshap.sequences.predictor import SequenceModel
from probshap.sequences.solving import solve_parts
from probshap.sequences.transitions import Transitions
from probshap.sequences.views import VIEWS, Part, View

_NOUNS = {
    "running": ["step", "feature"],
    "feature": ["sequence", "feature"],
    "step": ["sequence", "step"],
    "cell": ["sequence", "cell"],
}


def explain_sequences(
    model: Model,
    train: Any,
    sequences: Any,
    *,
    by: str = "running",
    kind: str = "causal",
    graph: ChainGraph | None = None,
    asymmetric: bool = False,
    groups: Mapping[Hashable, Iterable[Hashable]] | None = None,
    identifier: Hashable | None = None,
    step: Hashable | None = None,
    feature_names: Sequence[Hashable] | None = None,
    family: str | Family = "auto",
    lags: int | str = "auto",
    output: Hashable | None = None,
    scale: str | None = None,
    link: str | Callable[[np.ndarray], np.ndarray] | None = None,
    seed: int = 0,
    posterior: bool = True,
    draws: int | None = None,
    samples: int | None = None,
    max_coalitions: int | None = None,
    tolerance: float | None = None,
    decompose: bool = False,
    executor: Executor | None = None,
    checkpoint: str | os.PathLike[str] | None = None,
    progress: bool | None = None,
) -> SequenceExplanation:
    """Explain a model of sequences, with time as the causal order.

    Parameters
    ----------
    model
        A function, fitted model or `PredictorDraws`. It receives an array of sequences by steps by
        features, all of one length and without padding, and gives one prediction for each.
    train, sequences
        The sequences to learn from, and those to explain: a list of arrays of steps by features,
        a pair `(padded, lengths)`, or a long table. `train` may also come from `fit_sequences`.
    by
        "running" shares the prediction so far among the features of each step, with its history
        held fixed. "feature", "step" and "cell" share the final prediction among features over
        all steps, among steps, or among single cells.
    kind
        "causal": setting a cell changes the steps after it. "marginal": it changes nothing else.
        "conditional", for the running view: absent features are drawn given the present ones.
    graph
        The causal assumptions within a step. By default its features share a hidden cause, so
        that setting one does not move the others until the next step.
    asymmetric
        Whether to average only over the orders that respect time and `graph`.
    groups
        Maps a name to features that are explained together, such as those of a one-hot code.
    identifier, step, feature_names, family, lags
        As for `fit_sequences`.
    output, scale, link, seed
        As for `Explainer`.
    posterior, draws, samples, max_coalitions, tolerance, decompose, executor, checkpoint, progress
        As for a call of an `Explainer`.

    Returns
    -------
    SequenceExplanation
        Its rows are steps in the running view, and otherwise sequences.

    Examples
    --------
    In a random walk, each step is credited with its increment.

    >>> import numpy as np
    >>> walks = np.random.default_rng(0).normal(size=(2000, 3, 1)).cumsum(axis=1)
    >>> result = explain_sequences(
    ...     lambda batch: batch[:, -1, 0], walks, [[[1], [3], [2]]],
    ...     by="step", asymmetric=True, family="gaussian", posterior=False,
    ... )
    >>> result.values.round()
    array([[ 1.,  2., -1.]])
    """
    started = time.perf_counter()
    _check_choices(by, kind, graph, require_flag("asymmetric", asymmetric))
    seed, decompose = require_count("seed", seed, least=0), require_flag("decompose", decompose)
    (link, link_name), tolerance = read_link(link), read_tolerance(tolerance)
    explained = read_sequences(sequences, "sequences", identifier, step)
    if not isinstance(train, Transitions):
        train = read_sequences(train, "train", identifier, step).named(feature_names)
        train = Transitions(train, family, lags, seed)
    elif (family, lags) != ("auto", "auto") or feature_names is not None:
        raise ValueError(
            "`train` is fitted already; pass `family`, `lags` and `feature_names` to "
            "`fit_sequences` instead."
        )
    rows = train.schema.read(explained.cells, "sequences")
    players = Players.of(train.schema, groups)
    check_graph(graph, players, kind, asymmetric=False)
    graph = graph or ChainGraph([players.schema.table_names], confounding=True)
    wrapped = SequenceModel(model, rows.schema, rows.matrix[: explained.lengths[0]], output, scale)
    wrapped.check_length(rows.matrix[: 1 if by == "running" else explained.lengths.min()])
    effort = read_effort(posterior, draws, samples, max_coalitions, wrapped.draws)
    view = VIEWS[by](
        train, explained, rows, players, graph, kind, asymmetric, wrapped, link, decompose, seed
    )
    view.check_size(effort.coalitions)
    pooled = by == "running" and kind == "marginal"
    if not pooled:
        _require_transitions(train, explained)
    warn_of_unseen(view.rows, view.unseen)

    parts = list(view.parts())
    settings = _settings(view, parts[0], by, pooled) | {"link": link_name}
    identity = {} if checkpoint is None else _identity(view, settings)
    execution = Execution(tolerance, executor, checkpoint, progress, identity)
    outcome = solve_parts(parts, effort, execution)
    if not posterior:
        outcome.draws = None
    settings |= {
        "covers": settings["covers"] if posterior else [],
        "draws": None if outcome.draws is None else outcome.draws.shape[2],
        "cautions": [] if pooled else train.cautions(),
        "seconds": time.perf_counter() - started,
    }
    outputs = parts[0].job.predictor.outputs
    plain = build_explanation(
        outcome, view.table(), view.describe(), outputs, settings, decomposed=decompose
    )
    return SequenceExplanation.of(plain)


def _check_choices(by: str, kind: str, graph: ChainGraph | None, asymmetric: bool) -> None:
    require_choice("by", by, VIEWS)
    require_choice("kind", kind, ["causal", "marginal", "conditional"])
    if kind == "conditional" and by != "running":
        raise ValueError(
            f"`kind='conditional'` would let later steps inform earlier ones, which `by={by!r}` "
            "does not offer. Use `kind='causal'`, which conditions on the past, or `by='running'`."
        )
    require_graph(graph)
    if asymmetric and by == "feature":
        raise ValueError(
            "Asymmetric values need an order, but with `by='feature'` each player comes both "
            "before and after the others. Use `by='cell'` and add up, or `asymmetric=False`."
        )


def _require_transitions(train: Transitions, explained: Sequences) -> None:
    if train.lags_unknown and explained.lengths.max() > 1:
        raise ValueError(
            "Every sequence of `train` has one step, so nothing shows how steps follow each "
            "other. Pass longer ones, or `lags=0` if steps are independent."
        )


def _settings(view: View, part: Part, by: str, pooled: bool) -> dict[str, Any]:
    train, predictor = view.transitions, part.job.predictor
    features = train.pooled if pooled else train.models[-1].features
    lags = 0 if pooled else train.lags
    uses_graph = view.kind == "causal" or view.asymmetric
    within = f"; within a step, {view.graph}" if by != "step" and len(view.players) > 1 else ""
    family = features.name if pooled else f"{features.name} transitions with {count(lags, 'lag')}"
    training = provenance.fingerprint(np.column_stack([train.matrix, train.position]))
    return {
        "by": by,
        "nouns": _NOUNS[by],
        "step_players": [list(player) for player in view.players.describe().items()],
        "lags": None if pooled else lags,
        "kind": view.kind,
        "asymmetric": view.asymmetric,
        **provenance.describe(features, training, predictor, None),
        "graph": view.graph.describe() if uses_graph and by == "running" else None,
        "graph_text": f"steps in the order of time{within}" if uses_graph else None,
        "family": family,
        "covers": provenance.covers(features, predictor, len(part.job.cases)),
        "seed": view.seed,
    }


def _identity(view: View, settings: dict[str, Any]) -> dict[str, np.ndarray]:
    """The settings and data that a checkpoint must match, besides those that the engine checks."""
    explained = np.column_stack([view.rows.matrix, view.sequences.position])
    fit = {"fit": (view.transitions.family, view.transitions.seed)}
    return provenance.identity(settings | fit) | {
        "sequences": np.array(provenance.digest(explained))
    }
