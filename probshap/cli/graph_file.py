"""Read `--graph`: an edge list, or a DOT file."""

import io
import re
from argparse import ArgumentTypeError
from collections.abc import Iterator, Mapping
from contextlib import redirect_stdout
from itertools import product
from pathlib import Path
from typing import Any

import networkx as nx

from probshap.cli.arguments import names, split_outside_quotes
from probshap.cli.table_file import WORKBOOKS, normalised_name
from probshap.cli.text_and_workbooks import Grid, read_text, read_workbook, split_text

_ARROW = "(<->|->|<-|--|→)"
_DIRECTIONS = {"forward": "->", "back": "<-", "both": "<->", "none": "--"}
_CAUSES = {"from", "source", "cause", "parent", "src", "tail"}
_EFFECTS = {"to", "target", "effect", "child", "dst", "head"}
_DOT_STRINGS_AND_COMMENTS = re.compile(r'"(?:\\.|[^"\\])*"|/\*.*?\*/|(?://|#)[^\n]*', re.DOTALL)


def read_graph(path: Path, words: str) -> nx.MultiDiGraph:
    """A graph as `ChainGraph.from_graph` takes it. A DOT node keeps its `label`."""
    graph = nx.MultiDiGraph()
    if path.suffix.lower() in WORKBOOKS:
        _add_pairs(graph, path, next(iter(read_workbook(path).values())))
    else:
        text = read_text(path, None, words)
        code = _DOT_STRINGS_AND_COMMENTS.sub("", text)
        if re.match(r"(?i)\s*(strict\s+)?(di)?graph\b[^{]*{", code):
            _add_dot(graph, path, text, code)
        elif re.search(_ARROW, code):
            _add_arrows(graph, path, text)
        else:
            text = re.sub(r"(?m)^\s*?#.*", "", text)
            spaced = not re.search("[,;\t|]", text)
            _add_pairs(graph, path, split_text(path, text, " " if spaced else None)[0])
    if not graph:
        raise ValueError(f"{path} holds no graph. Write one edge on each line, as in age -> bmi.")
    return graph


def _add_edges(graph: nx.MultiDiGraph, left: list[str], arrow: str, right: list[str]) -> None:
    for a, b in product(left, right):
        if arrow != "<-":
            graph.add_edge(a, b, type="bidirected" if arrow == "<->" else None)
        if arrow in ("<-", "--"):
            graph.add_edge(b, a)


def _add_arrows(graph: nx.MultiDiGraph, path: Path, text: str) -> None:
    """Lines such as `age, sex -> bmi -> sugar`."""
    for number, line in enumerate(text.splitlines(), 1):
        line = split_outside_quotes(line, r"(?:^|\s)#")[0]
        for statement in filter(str.strip, split_outside_quotes(line, ";")):
            parts = split_outside_quotes(statement, _ARROW)
            try:
                nodes = [names(part) for part in parts[::2]]
            except ArgumentTypeError:
                raise ValueError(f"{path}, line {number} lacks a name: {line!r}.") from None
            graph.add_nodes_from(nodes[0])
            for left, arrow, right in zip(nodes, parts[1::2], nodes[1:], strict=False):
                _add_edges(graph, left, arrow, right)


def _add_pairs(graph: nx.MultiDiGraph, path: Path, grid: Grid) -> None:
    """Rows of a cause and its effect, under an optional header that may put the effect first."""
    rows = {line: [str(cell).strip() for cell in row] for line, row in grid.items()}
    rows = {line: row for line, row in rows.items() if any(row)}
    first = [normalised_name(cell) for cell in next(iter(rows.values()), [])]
    cause, effect = (
        [i for i, n in enumerate(first) if n in titles] for titles in (_CAUSES, _EFFECTS)
    )
    has_header = len(cause) == len(effect) == 1
    columns = cause + effect if has_header else [0, 1]
    for line, row in list(rows.items())[1 if has_header else 0 :]:
        nodes = [row[i] for i in columns if i < len(row) and row[i]]
        # A weight, a row number or networkx's empty attributes say nothing of an edge's kind.
        others = [cell for i, cell in enumerate(row) if i not in columns]
        if not all(re.fullmatch(r"[-+\d.,e]*|{}|{'weight': [^,]*}", cell) for cell in others):
            raise ValueError(
                f"{path}, line {line} holds more than a cause and its effect: {row}. For other "
                "kinds of edge, write lines such as a <-> b or a -- b."
            )
        nx.add_path(graph, nodes)


def _add_dot(graph: nx.MultiDiGraph, path: Path, text: str, code: str) -> None:
    import pydot

    with redirect_stdout(io.StringIO()) as syntax_errors:  # pydot prints its syntax errors.
        parsed = pydot.graph_from_dot_data(text)
    if not parsed or len(parsed) > 1:
        raise ValueError(
            f"{path} is not one graph in DOT. {syntax_errors.getvalue().split('^')[-1]}"
        )
    directed = parsed[0].get_type() == "digraph"
    if stray := re.search("<->|--" if directed else "->", code):  # pydot would misread these.
        raise ValueError(
            f"{path} holds {stray[0]}, which DOT does not allow there. In a digraph, write a -> b, "
            "with [dir=both] for a hidden cause or [dir=none] for an undirected edge."
        )
    _add_subgraph(graph, parsed[0].obj_dict, "forward" if directed else "none")


def _add_subgraph(graph: nx.MultiDiGraph, dot: Mapping[str, Any], direction: str) -> list[str]:
    """Add the statements of one of pydot's graphs, in order, and return its nodes."""
    nodes: list[str] = []
    for statement in sorted(_statements(dot), key=lambda statement: statement["sequence"]):
        attributes = {key: _unquoted(str(value)) for key, value in statement["attributes"].items()}
        stated_direction = attributes.get("dir", direction)
        if statement["type"] == "edge":
            left, right = (
                [_unquoted(end)] if isinstance(end, str) else _add_subgraph(graph, end, direction)
                for end in statement["points"]
            )
            graph.add_nodes_from(left + right)
            if attributes.get("style") != "invis":  # Such edges only arrange a drawing.
                _add_edges(graph, left, _DIRECTIONS[stated_direction], right)
            nodes += left + right
        elif statement["type"] != "node":
            nodes += _add_subgraph(graph, statement, direction)
        elif statement["name"] == "edge":
            direction = stated_direction
        elif statement["name"] not in ("node", "graph"):
            nodes.append(_unquoted(statement["name"]))
            graph.add_node(nodes[-1], **{k: v for k, v in attributes.items() if k == "label"})
    return nodes


def _statements(dot: Mapping[str, Any]) -> Iterator[Mapping[str, Any]]:
    for kind in ("nodes", "edges", "subgraphs"):
        for statements in dot[kind].values():
            yield from statements


def _unquoted(name: str) -> str:
    return name[1:-1].replace('\\"', '"') if name.startswith('"') and name.endswith('"') else name
