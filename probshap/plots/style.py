"""What all plots share: colours, axes, labels and captions. No global setting is touched."""

from collections.abc import Callable, Hashable, Iterable, Sequence
from typing import Any

import numpy as np
import numpy.typing as npt
from matplotlib import colormaps
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.colorbar import Colorbar
from matplotlib.colors import LinearSegmentedColormap, Normalize, to_rgb
from matplotlib.figure import Figure
from matplotlib.layout_engine import ConstrainedLayoutEngine
from matplotlib.lines import Line2D
from matplotlib.ticker import MaxNLocator
from matplotlib.typing import ColorType

from probshap.plots.caption import Caption
from probshap.results import Explanation, descriptions, words
from probshap.results.base import Result
from probshap.results.intervals import PosteriorValues
from probshap.results.sampling import Sampling

# Okabe and Ito's colours, which stay distinct under the common kinds of colour blindness.
POSITIVE, NEGATIVE = "#D55E00", "#0072B2"
SERIES = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#000000")
INK, MUTED, GREY, FAINT = "#222222", "#666666", "#999999", "#DDDDDD"
DIVERGING = LinearSegmentedColormap.from_list(
    "probshap", ["#003F66", NEGATIVE, "#9CCBE6", "#F7F7F7", "#F2BB90", POSITIVE, "#7A3300"]
)
_SIZES = LinearSegmentedColormap.from_list("sizes", ["#F7F7F7", "#9CCBE6", NEGATIVE, "#003F66"])
SEQUENTIAL = "viridis"

WIDTH = 7.2
_CAPTION_LINES, _CAPTION_LETTERS = 3, 60
"""The caption size that a plot's height allows for. A longer one makes the figure taller."""


class OffscreenFigure(Figure):
    """A figure that pyplot does not know of, and whose size the plot on it may choose."""


def offscreen_axes() -> Axes:
    """Axes for a plot that is to be saved and not shown."""
    return OffscreenFigure(layout=_Layout()).add_subplot()


class _Layout(ConstrainedLayoutEngine):
    """The layout of the figures that are made here, and may therefore be resized."""

    def __init__(self) -> None:
        super().__init__(h_pad=0.08, w_pad=0.08)


def room(ax: Axes | None) -> float:
    """The width of the caller's axes in inches; infinite if the plot may choose its size."""
    if ax is not None and not isinstance(ax, Axes):
        raise TypeError(f"`ax` must be one matplotlib Axes, not {type(ax).__name__}.")
    return (
        np.inf
        if ax is None or isinstance(ax.figure, OffscreenFigure)
        else ax.bbox.width / ax.figure.dpi
    )


def axes(ax: Axes | None, height: float, width: float = WIDTH) -> Axes:
    """The caller's axes, or else new ones on a figure of this size in inches."""
    if ax is None:
        from matplotlib import pyplot

        ax = pyplot.figure(figsize=(width, height), layout=_Layout()).add_subplot()
    elif room(ax) == np.inf:
        ax.figure.set_size_inches(width, height)  # type: ignore[union-attr]
    ax.spines[["top", "right"]].set_visible(False)
    ax.set_axisbelow(True)
    return ax


def lanes(
    ax: Axes | None,
    labels: Sequence[Hashable],
    lane: float = 0.32,
    zero: bool = True,
    label: Callable[[Any], str] | None = None,
) -> Axes:
    """Axes with a horizontal lane for each label, from the top down, at y = 0, 1, 2 and so on.

    `lane` is a lane's height in inches, and `label` replaces the usual way to write a label.
    """
    texts = [plain(name, width=32) if label is None else label(name) for name in labels]
    lane = max(lane, 0.36) if any("\n" in text for text in texts) else lane
    width = WIDTH + 0.07 * max(letters(texts) - 16, 0)
    ax = axes(ax, 1.6 + lane * max(len(texts), 3), width)
    ax.set_yticks(range(len(texts)), texts, linespacing=1.0)
    ax.set_ylim(len(texts) - 0.4, -0.6)
    ax.tick_params(axis="y", length=0)
    ax.spines["left"].set_visible(False)
    number_axis(ax)
    ax.grid(axis="y", color=FAINT, linewidth=0.5, linestyle=":")
    if zero:
        ax.axvline(0, color=MUTED, linewidth=0.8, zorder=1.5)
    return ax


def number_axis(ax: Axes) -> None:
    """Few enough ticks on the x axis for long numbers to stay apart."""
    ax.xaxis.set_major_locator(MaxNLocator(7, steps=[1, 2, 5, 10]))
    ax.ticklabel_format(axis="x", scilimits=(-4, 6), useMathText=True)


def plain(label: Hashable, width: int = 60, lines: int = 2) -> str:
    """A user's text, wrapped, cut before its end if too long, and never read as mathematics."""
    text = _printable(words.label(label)).strip()
    pieces: list[str] = []
    while len(text) > width and len(pieces) < lines - 1:
        cut = max(text.rfind(" ", 0, width + 1), *(text.rfind(c, 0, width) for c in "_-/")) + 1
        cut = cut if cut > width // 3 else width
        pieces.append(text[:cut].rstrip())
        text = text[cut:].lstrip()
    if len(text) > width:
        head = 0 if pieces else width // 2
        tail = text[head + 1 - width :]
        text = f"{text[:head]}…{tail.partition(' ')[2] if ' ' in tail[: width // 3] else tail}"
    return "\n".join([*pieces, text]).replace("$", r"\$")


def _printable(text: str) -> str:
    return "".join(letter if letter.isprintable() else " " for letter in text)


def letters(texts: Iterable[str]) -> int:
    """The length of the longest line."""
    return max(len(line) for text in texts for line in text.split("\n"))


def by_level(levels: np.ndarray) -> np.ndarray:
    """A colour for each number from 0 to 1, and grey for NaN."""
    return colormaps[SEQUENTIAL].with_extremes(bad=GREY)(levels)


def color_scale(values: np.ndarray, signed: bool) -> ScalarMappable:
    """Colours that are white at zero, and strongest at the largest of these values."""
    limit = np.abs(values).max(initial=0) or 1.0
    if signed:
        return ScalarMappable(Normalize(-limit, limit), DIVERGING)
    return ScalarMappable(Normalize(0, limit), _SIZES)


def ink_on(face: ColorType) -> str:
    """The colour of text that can be read on this background."""
    luminance = np.dot(to_rgb(face), (0.299, 0.587, 0.114))
    return INK if luminance > 0.55 else "white"


def by_sign(values: np.ndarray) -> list[str]:
    return [POSITIVE if value >= 0 else NEGATIVE for value in values]


def whiskers(ax: Axes, y: npt.ArrayLike, lower: npt.ArrayLike, upper: npt.ArrayLike) -> None:
    """Horizontal intervals. NaN bounds draw nothing."""
    ax.hlines(y, lower, upper, color=INK, linewidth=1.3, zorder=3, label="_intervals")


def bars(ax: Axes, values: PosteriorValues, prob: float, signed: bool) -> None:
    """A bar in each lane, with its interval, and its numbers in the margin."""
    y, colors = range(len(values.mean)), by_sign(values.mean) if signed else NEGATIVE
    ax.barh(y, values.mean, 0.62, color=colors, alpha=0.85)
    whiskers(ax, y, *values.bounds(prob))
    margin(ax, figures(values, prob, np.abs(values.mean).max(), signed))


def figures(values: PosteriorValues, prob: float, size: float, signed: bool = True) -> list[str]:
    """Such as "+120  [98, 141]", each to the decimal place that suits its interval."""
    texts = []
    for mean, lower, upper in zip(values.mean, *values.bounds(prob), strict=True):
        text, ends = words.estimate(mean, lower, upper, size, signed)
        texts.append(text if ends is None else f"{text}  [{ends[0]}, {ends[1]}]")
    return texts


def margin(ax: Axes, texts: Iterable[str]) -> None:
    """Write a text for each lane down the right-hand side."""
    for y, text in enumerate(texts):
        at: dict[str, Any] = {"xycoords": ax.get_yaxis_transform(), "textcoords": "offset points"}
        ax.annotate(text, (1, y), (6, 0), va="center", fontsize="small", **at)


def legend(
    ax: Axes, handles: Sequence[Artist], labels: Iterable[Hashable], title: Hashable = None
) -> None:
    """A legend beside the axes, where it hides nothing."""
    ax.legend(
        handles,
        [plain(label, width=26, lines=3) for label in labels],
        title=None if title is None else plain(title, width=22),
        loc="upper left",
        bbox_to_anchor=(1.01, 1),
        borderaxespad=0,
        frameon=False,
        fontsize="small",
        title_fontsize="small",
        alignment="left",
        handlelength=1.2,
    )


def dot(color: ColorType) -> Line2D:
    """A legend's key."""
    return Line2D([], [], color=color, marker="o", linestyle="", markersize=5)


def colorbar(ax: Axes, mappable: ScalarMappable, label: str) -> Colorbar:
    """A slim colour bar that belongs to `ax`, so that the figure's other axes do not move."""
    height = min(4 * ax.figure.dpi / ax.bbox.height, 1)
    inset = ax.inset_axes((1.03, 1 - height, 0.025, height))
    bar = ax.figure.colorbar(mappable, cax=inset)
    bar.set_label(label, fontsize="small")
    bar.ax.tick_params(labelsize="small", length=2)
    bar.outline.set_visible(False)
    return bar


def contribution(result: Result, kind: str = "Contribution", width: int = 60) -> str:
    """An axis label that names the explained scale."""
    return plain(f"{kind} to the {words.scale(result)}", width, lines=4)


def scale(result: Result) -> str:
    """An axis label for predictions themselves, or for sums of parts that start from zero."""
    if words.has_zero_base(result):
        return contribution(result, width=50)
    return plain(words.capital(words.scale(result)), width=50, lines=3)


def intervals(result: Result, prob: float, marks: str, sampling: Sampling | None) -> str:
    """A caption's sentence on what the intervals cover. `marks` is how it begins.

    Intervals of averages have a `sampling`.
    """
    level, covered = words.level(prob), words.uncertainties(result, sampling)
    sentence = f"{marks} {level} intervals, which cover {covered}."
    if result.draw_array is not None:
        return sentence
    if sampling is not None and sampling.population:
        return f"Plug-in estimate. {sentence}"
    return "Plug-in estimate, without intervals."


def covers(
    result: Result, prob: float, marks: str = "Lines are", sampling: Sampling | None = None
) -> str:
    """The sentence on `intervals`, and what any reference rows or mediator assume."""
    return " ".join([intervals(result, prob, marks, sampling), *descriptions.assumptions(result)])


def heading(result: Explanation, topic: str) -> str:
    """What a plot shows, and of which kind of values."""
    return f"{topic}: {words.uncapitalised(words.title(result))}"


def row_heading(row: Explanation) -> str:
    """The kind of values, and the label of a result's only row."""
    return f"{words.title(row)}, {row_name(row)}"


def row_name(row: Explanation) -> str:
    return f"{words.nouns(row)[0]} {words.label(row.table.index[0])}"


def finish(ax: Axes, title: str, xlabel: str | None, *caption: str) -> Axes:
    """Add the title, the x label (already `plain`) and the caption's sentences."""
    ax.set_title(plain(title, width=64, lines=3), fontsize="medium", fontweight="bold")
    if xlabel:
        ax.set_xlabel(xlabel)
    text, figure = " ".join(filter(None, caption)), ax.get_figure(root=True)
    ax.add_artist(Caption(ax, _printable(text).replace("$", r"\$"), MUTED))
    if figure is not None and isinstance(figure.get_layout_engine(), _Layout):
        extra_lines = max(len(text) / _CAPTION_LETTERS - _CAPTION_LINES, 0)
        figure.set_figheight(figure.get_figheight() + 0.16 * extra_lines)
    return ax
