"""Notes, warnings and errors, each as one line that speaks of options and not of Python."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_RENAMED = {"data": "train", "X": "rows"}
_MIRRORED = {
    "asymmetric", "by", "checkpoint", "clusters", "confounding", "decompose", "draws", "exposure",
    "family", "groups", "kind", "label", "link", "max_coalitions", "model", "offset", "ordering",
    "output", "posterior", "prob", "samples", "scale", "seed", "times", "tolerance", "undirected",
    "weights",
}  # fmt: skip
_ADVICE = {
    "`.astype('category')`": "--categorical",
    "Drop it, move it to the index,": "Leave it out with --columns, make it the --index,",
    "`ps.fit(X, clusters=labels)`": "--clusters",
    "True or False": "yes or no",
    "True to `ChainGraph` if": "yes if",
    "False if": "no if",
}
_LONGEST = 600
_HELD: ContextVar[list[tuple[str, str]] | None] = ContextVar("held", default=None)


def say(level: str, text: str) -> None:
    """One line on standard error."""
    if (held := _HELD.get()) is not None:
        held.append((level, text))
        return
    line = " ".join(text.split())
    line = line if len(line) <= _LONGEST else line[:_LONGEST] + " ..."
    print(f"probshap: {level}: {line}", file=sys.stderr)


@contextmanager
def holding_notes() -> Iterator[None]:
    """Say things only once the block has succeeded, so that a mistake's line stands alone."""
    held: list[tuple[str, str]] = []
    token = _HELD.set(held)
    try:
        yield
    finally:
        _HELD.reset(token)
    for level, text in held:
        say(level, text)


def show_warning(message: Warning | str, *where: Any, **more: Any) -> None:
    say("warning", in_options(str(message)))


def describe_error(error: Exception, graph: str) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {str(error.filename)!r}."
    text = in_options(str(error).partition("Stack trace:")[0], graph)
    if type(error) in (ValueError, TypeError, OSError) and not hasattr(error, "__notes__"):
        return text
    culprit = "--model failed with " if hasattr(error, "__notes__") else ""
    return f"{culprit}{type(error).__name__}: {text.strip().rstrip('.')}. See --traceback."


def in_options(text: str, graph: str = "ordering") -> str:
    """The library's message, with its argument names as this command spells them.

    `graph` is the option that gave the graph.
    """
    renamed = _RENAMED | {"graph": graph}

    def option(match: re.Match[str]) -> str:
        name, value = renamed.get(match[1], match[1]), match[2]
        if name not in _MIRRORED and match[1] not in renamed:
            return match[0]
        flag = f"--{'no-' * (value == 'False')}{name.replace('_', '-')}"
        return flag if value in (None, "True", "False") else f"{flag} {value}"

    text = re.sub(r"\s+See\s+`\.\w+`\.", "", text)  # These point to attributes of the result.
    for ours, theirs in _ADVICE.items():
        text = text.replace(ours, theirs)
    return re.sub(r"`(\w+)(?:='?(\w+)'?)?`", option, text)
