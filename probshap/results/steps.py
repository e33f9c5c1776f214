"""The sampling steps of one coalition, in words."""

from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from probshap.common.checks import require_choice
from probshap.results.selecting import as_list
from probshap.results.words import series

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation


class GraphComponent(NamedTuple):
    """A component of a chain graph, by the names of its members and parents."""

    members: list[Hashable]
    confounding: bool | float | None
    parents: list[Hashable]


def components(graph: dict[str, Any] | None) -> list[GraphComponent]:
    """Read what `ChainGraph.describe` gives."""
    if graph is None:
        return []
    members = graph["components"]
    earlier = ([name for each in members[:i] for name in each] for i in range(len(members)))
    return list(map(GraphComponent, members, graph["confounding"], graph["parents"] or earlier))


def columns_of(result: "Explanation", names: Iterable[Hashable]) -> list[Hashable]:
    """The columns that names in a graph stand for."""
    columns = result.table.columns
    return [c for name in names for c in ([name] if name in columns else result.players[name])]


def known_columns(result: "Explanation", coalition: Iterable[Hashable]) -> list[Hashable]:
    """The columns of a coalition's players. One name serves as a coalition of one."""
    names = as_list(coalition)
    for name in names:
        require_choice("coalition", name, result.players)
    return [c for name, columns in result.players.items() if name in names for c in columns]


def sampling_steps(result: "Explanation", coalition: Iterable[Hashable]) -> list[str]:
    """How one sample is drawn when these features are known, a sentence for each step."""
    known, kind = known_columns(result, coalition), result.settings["kind"]
    absent = [c for columns in result.players.values() for c in columns if c not in known]
    fix = [f"Set {_as_in_row(known)}."] if known else []
    if not absent:
        return [*fix, "Predict: nothing is left to draw."]
    if result.settings.get("reference_rows"):
        drawing = _reference_steps(fix, absent, kind)
    elif kind == "causal":
        drawing = list(_causal_steps(result, known))
    elif kind == "do":
        drawing = [*fix, f"Run the program forwards to draw {series(absent)}."]
    elif kind == "conditional":
        drawing = [*fix, f"{_draw(absent, known)}."]
    else:
        drawing = [*fix, _draw(absent, []) + (f", ignoring {series(known)}." if known else ".")]
    return [*drawing, "Predict. The mean over many such samples is the coalition's value."]


def _reference_steps(fix: list[str], absent: list[Hashable], kind: str) -> list[str]:
    if kind == "marginal":
        return ["Pick a reference row.", *fix, f"Keep its values of {series(absent)}."]
    recompute = f"Compute {series(absent)} in causal order, with the reference row's noise."
    return ["Pick a reference row, and infer its noise.", *fix, recompute]


def _causal_steps(result: "Explanation", known: list[Hashable]) -> Iterator[str]:
    for members, flag, parents in components(result.settings["graph"]):
        columns, given = columns_of(result, members), columns_of(result, parents)
        fixed = [column for column in columns if column in known]
        absent = [column for column in columns if column not in known]
        if fixed:
            yield f"Set {_as_in_row(fixed)}."
        if not absent:
            continue
        if not fixed:
            yield f"{_draw(absent, given)}."
        elif isinstance(flag, float):
            yield (
                f"{_draw(absent, given)}. With probability {1 - flag:g} the members interact, and "
                f"the draw is also given {series(fixed)}."
            )
        elif flag:
            yield f"{_draw(absent, given)}, ignoring {series(fixed)}: they only share a cause."
        else:
            yield f"{_draw(absent, given + fixed)}: the component's members interact."


def _as_in_row(names: list[Hashable]) -> str:
    return f"{series(names)} to the row's {'values' if len(names) > 1 else 'value'}"


def _draw(absent: list[Hashable], given: list[Hashable]) -> str:
    text = f"Draw {series(absent)}{' jointly' if len(absent) > 1 else ''}"
    return f"{text}, given {series(given)}" if given else text
