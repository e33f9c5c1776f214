"""The elements of a page, and their HTML. They hold plain text, which the templates escape."""

import base64
import io
import warnings
from collections.abc import Callable, Hashable, Iterable, Sequence
from dataclasses import dataclass
from functools import cache
from typing import TYPE_CHECKING, Any

import jinja2
import pandas as pd

from probshap.results import words

if TYPE_CHECKING:
    from matplotlib.axes import Axes


@dataclass(frozen=True)
class Element:
    """`kind` names the part of `elements.html` that shows `content`."""

    kind: str
    content: str | list[str] | dict[str, object]
    label: str = ""


def heading(text: str) -> Element:
    return Element("heading", text)


def paragraph(text: str) -> Element:
    return Element("paragraph", text)


def bullets(texts: Iterable[str], kind: str = "bullets") -> Element:
    """A list; `kind` may also be "cautions" or "references"."""
    return Element(kind, list(texts))


def table(head: Sequence[str], lines: Iterable[Sequence[Hashable]], texts: int = 1) -> Element:
    """A table whose first `texts` columns are words, and the others numbers."""
    cells = [[words.label(cell) for cell in line] for line in lines]
    return Element("table", {"head": head, "lines": cells, "texts": texts})


def frame_table(frame: pd.DataFrame, most: int = 20) -> Element:
    """The first lines of a DataFrame."""

    def show(value: Hashable) -> Hashable:
        return words.number(value) if isinstance(value, float) else value

    shown = frame.head(most).reset_index()
    lines = [list(map(show, line)) for line in shown.itertuples(index=False)]
    rest = [[f"and {len(frame) - most:,} more"]] if len(frame) > most else []
    return table(list(map(str, shown.columns)), lines + rest, frame.index.nlevels)


def picture(label: str, plot: Callable[..., "Axes"], *args: object, **options: object) -> Element:
    """A plot as an SVG image in a data URL. Its text is left for the browser to set."""
    import matplotlib.style

    from probshap.plots import style

    file = io.BytesIO()
    look: Any = {"svg.fonttype": "none", "svg.hashsalt": "probshap"}
    with matplotlib.style.context(["default", look]), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing from font")
        figure = plot(*args, **options, ax=style.offscreen_axes()).get_figure(root=True)
        assert figure is not None
        figure.savefig(file, format="svg", dpi=200, metadata={"Date": None, "Creator": None})
    address = "data:image/svg+xml;base64," + base64.b64encode(file.getvalue()).decode()
    return Element("picture", address, label)


def render(template: str, **values: object) -> str:
    return _templates().get_template(template).render(**values)


@cache
def _templates() -> jinja2.Environment:
    return jinja2.Environment(
        loader=jinja2.PackageLoader("probshap.report"),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
