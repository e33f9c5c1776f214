"""Print notes, warnings and errors as single lines that name options, not Python arguments."""

import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

# Python arguments whose option has another name, and those whose option has the same name.
_RENAMED = {"data": "train", "X": "rows"}
_SAME_NAME = {
    "asymmetric", "by", "checkpoint", "clusters", "confounding", "decompose", "draws", "exposure",
    "family", "groups", "interactions", "kind", "label", "link", "max_coalitions", "model",
    "offset", "ordering", "output", "posterior", "prob", "reference", "samples", "scale", "seed",
    "through", "times", "tolerance", "undirected", "weights",
}  # fmt: skip
# Advice in the library's messages, and its wording for the command line. Each entry needs a case in
# tests/cli/test_messages.py, which fails if the library's wording changes.
_ADVICE = {
    "`.astype('category')`": "--categorical",
    "Drop it, move it to the index,": "Leave it out with --columns, make it the --index,",
    "use `.astype(float)`": "rename it",
    "`ps.fit(X, clusters=labels)`": "--clusters",
    "True or False": "yes or no",
    "True to `ChainGraph` if": "yes if",
    "False if": "no if",
}
# Sentences that point to attributes of the result in Python.
_ABOUT_ATTRIBUTES = re.compile(r"\s+See\s+`\.\w+`\.|\s+It also holds\s.*?\.$", re.DOTALL | re.M)
_MAX_LENGTH = 600
_DEFERRED: ContextVar[list[tuple[str, str]] | None] = ContextVar("deferred", default=None)


def notify(level: str, text: str) -> None:
    """Print one line on standard error, or queue it inside `deferring_messages`."""
    if (deferred := _DEFERRED.get()) is not None:
        deferred.append((level, text))
        return
    line = " ".join(text.split())
    line = line if len(line) <= _MAX_LENGTH else line[:_MAX_LENGTH] + " ..."
    print(f"probshap: {level}: {line}", file=sys.stderr)


@contextmanager
def deferring_messages() -> Iterator[None]:
    """Print the block's messages only if it succeeds, so that an error is printed alone."""
    deferred: list[tuple[str, str]] = []
    token = _DEFERRED.set(deferred)
    try:
        yield
    finally:
        _DEFERRED.reset(token)
    for level, text in deferred:
        notify(level, text)


def show_warning(message: Warning | str, *args: object, **kwargs: object) -> None:
    """A replacement for `warnings.showwarning`."""
    notify("warning", with_option_names(str(message)))


def describe_error(error: Exception, graph_option: str) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.strerror}: {str(error.filename)!r}."
    text = with_option_names(str(error).partition("Stack trace:")[0], graph_option)
    if type(error) in (ValueError, TypeError, OSError) and not hasattr(error, "__notes__"):
        return text
    source = "--model failed with " if hasattr(error, "__notes__") else ""
    return f"{source}{type(error).__name__}: {text.strip().rstrip('.')}. See --traceback."


def with_option_names(text: str, graph_option: str = "ordering") -> str:
    """The library's message, with its argument names as this command spells them.

    `graph_option` is the option that gave the graph.
    """
    renamed = _RENAMED | {"graph": graph_option}

    def option(match: re.Match[str]) -> str:
        name, value = renamed.get(match[1], match[1]), match[2]
        if name not in _SAME_NAME and match[1] not in renamed:
            return match[0]
        prefix = "--no-" if value == "False" else "--"
        flag = prefix + name.replace("_", "-")
        return flag if value in (None, "True", "False") else f"{flag} {value}"

    text = _ABOUT_ATTRIBUTES.sub("", text)
    for python_wording, command_wording in _ADVICE.items():
        text = text.replace(python_wording, command_wording)
    return re.sub(r"`(\w+)(?:='?(\w+)'?)?`", option, text)
