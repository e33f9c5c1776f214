"""The sampling steps of one coalition, in words."""

from collections.abc import Hashable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, NamedTuple

from probshap.common.checks import require_choice
from probshap.results.selecting import as_list
from probshap.results.words import series

if TYPE_CHECKING:
    from probshap.results.explanation import Explanation


class GraphComponent(NamedTuple):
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
    own = result.table.columns
    return [c for name in names for c in ([name] if name in own else result.players[name])]


def known_columns(result: "Explanation", coalition: Iterable[Hashable]) -> list[Hashable]:
    """The columns of a coalition's players. One name serves as a coalition of one."""
    names = as_list(coalition)
    for name in names:
        require_choice("coalition", name, result.players)
    return [column for name, own in result.players.items() if name in names for column in own]


def sampling_steps(result: "Explanation", coalition: Iterable[Hashable]) -> list[str]:
    known, kind = known_columns(result, coalition), result.settings["kind"]
    absent = [c for own in result.players.values() for c in own if c not in known]
    fix = [f"Set {_as_in_row(known)}."] if known else []
    if not absent:
        return [*fix, "Predict: nothing is left to draw."]
    if kind == "causal":
        drawing = list(_causal_steps(result, known))
    elif kind == "do":
        drawing = [*fix, f"Run the program forwards to draw {series(absent)}."]
    elif kind == "conditional":
        drawing = [*fix, f"{_draw(absent, known)}."]
    else:
        drawing = [*fix, _draw(absent, []) + (f", ignoring {series(known)}." if known else ".")]
    return [*drawing, "Predict. The mean over many such samples is the coalition's value."]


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
    return f"{series(names)} to the row's value{'s' * (len(names) > 1)}"


def _draw(absent: list[Hashable], given: list[Hashable]) -> str:
    text = f"Draw {series(absent)}{' jointly' * (len(absent) > 1)}"
    return f"{text}, given {series(given)}" if given else text
