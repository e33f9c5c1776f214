"""The chain graph: a card for each component, with its members and what links them."""

import textwrap
from collections.abc import Collection, Hashable, Iterable, Mapping
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.backend_bases import RendererBase
from matplotlib.patches import Circle, FancyArrowPatch, FancyBboxPatch, Patch
from matplotlib.path import Path
from matplotlib.text import Text
from matplotlib.typing import ColorType

from probshap.common.checks import require_choice
from probshap.plots import plot_data, style
from probshap.plots.graph_layout import PAD, SIDE, Card, Point, layered, serpentine
from probshap.results import Explanation, averages, tables, words
from probshap.results.sampling import PerRow, Sampling
from probshap.results.selecting import as_list
from probshap.results.steps import columns_of, components, known_columns

_FONT = 9.5


def graph(
    result: Explanation,
    *,
    through: Hashable = None,
    row: Hashable = None,
    output: Hashable = None,
    prob: float = 0.95,
    weights: PerRow | None = None,
    clusters: PerRow | None = None,
    population: bool = True,
    ax: Axes | None = None,
) -> Axes:
    """The causal graph that the result assumes, with its hidden causes and interactions.

    With `through`, each feature shows its part through that mediator: its mean absolute value, or
    its value in one `row`. The other arguments apply only then.
    """
    if not result.settings.get("graph"):
        raise ValueError(
            f"These {result.settings['kind']} values use no chain graph, so there is none to draw."
        )
    arrows = "Arrows run from causes to effects."
    if not _is_sparse(result):
        arrows = "Features may cause all those that come later along the arrows."
    if through is not None:
        require_choice("through", through, result.through)
        result = result.through[through]
    if result.settings["part"] != "through":
        ax = _draw(ax, *_laid_out(result, {}), {}, [])
        return style.finish(ax, "Assumed causal graph", None, arrows)
    part, sampling = plot_data.rows_to_average(result, row, output, weights, clusters, population)
    return _with_parts(ax, part, sampling, prob, arrows)


def _with_parts(
    ax: Axes | None, part: Explanation, sampling: Sampling, prob: float, arrows: str
) -> Axes:
    """The graph with each feature's part through one mediator, as a colour and a figure."""
    averaged = len(part) > 1
    means = averages.average(part, sampling, averaged)
    figures = style.figures(means, prob, np.abs(means.mean).max(), signed=not averaged)
    colors = style.color_scale(means.mean, signed=not averaged).to_rgba(means.mean)
    (mediator,) = part.settings["mediators"].values()
    player_of = {c: j for j, columns in enumerate(part.players.values()) for c in columns}
    notes, faces, outlined, grouped = {}, {}, [], False
    for name in (name for each in components(part.settings["graph"]) for name in each.members):
        columns = columns_of(part, [name])
        if not set(mediator).isdisjoint(columns):
            outlined.append(name)
        j = player_of.get(columns[0])
        if j is not None and abs(means.mean[j]) > tables.rounding(part).mean():
            notes[name], faces[name] = figures[j].replace("  ", " "), tuple(colors[j])
            grouped |= name != part.feature_names[j]
    ax = _draw(ax, *_laid_out(part, notes), faces, [], outlined)
    kind = "mean absolute contribution" if averaged else "contribution"
    return style.finish(
        ax,
        words.title(part) if averaged else style.row_heading(part),
        None,
        f"Figures are each feature's {kind} to the {words.scale(part)} through the outlined "
        "mediator. Features without a figure have no such part.",
        "The columns of a group each show the group's figure." if grouped else "",
        arrows,
        style.covers(part, prob, "Brackets are", sampling),
    )


def steps(result: Explanation, coalition: Iterable[Hashable], *, ax: Axes | None = None) -> Axes:
    """The sampling steps for a coalition in words, under the graph with known features dark."""
    coalition = as_list(coalition)
    known = set(known_columns(result, coalition))
    lines = [
        line
        for number, sentence in enumerate(result.steps(coalition), 1)
        for line in textwrap.wrap(f"{number}. {sentence}", 84, subsequent_indent="    ")
    ]
    cards, arrows = _laid_out(result, {}) if result.settings["kind"] == "causal" else ([], [])
    names = (name for card in cards for name in card.component.members)
    faces = {name: style.NEGATIVE for name in names if known.issuperset(columns_of(result, [name]))}
    ax = _draw(ax, cards, arrows, faces, lines)
    note = "Dark features are known, and the others are drawn." if cards else ""
    return style.finish(ax, "How one sample is drawn", None, note)


class _Scaled(Text):
    """Text whose size is fixed in data units, so that it keeps to its box at any figure size."""

    def __init__(self, x: float, y: float, text: str, size: float, **options: Any) -> None:
        super().__init__(x, y, text, **{"ha": "center", "va": "center"} | options)  # type: ignore[arg-type]
        self.full_size = size
        self.set_in_layout(False)

    def draw(self, renderer: RendererBase) -> None:
        assert self.axes is not None
        inch = np.diff(self.axes.transData.transform([(0, 0), (1, 0)])[:, 0])[0]
        self.get_fontproperties().set_size(self.full_size * inch / renderer.points_to_pixels(72))
        super().draw(renderer)


def _is_sparse(result: Explanation) -> bool:
    graph = result.settings["graph"]
    return graph is not None and graph["parents"] is not None


def _laid_out(result: Explanation, notes: Mapping[Hashable, str]) -> tuple[list[Card], list[Path]]:
    parts = components(result.settings["graph"])
    if result.settings["kind"] != "causal":
        parts = [part._replace(confounding=None) for part in parts]
    cards = [Card(part, notes) for part in parts]
    return cards, layered(cards) if _is_sparse(result) else serpentine(cards)


def _draw(
    ax: Axes | None,
    cards: list[Card],
    arrows: list[Path],
    faces: Mapping[Hashable, ColorType],
    lines: list[str],
    outlined: Collection[Hashable] = (),
) -> Axes:
    """`faces` colours some features, and `lines` of text go under the graph."""
    corners: list[Any] = [card.side(*corner) for card in cards for corner in ((0, 0), (1, 1))]
    corners += [point for arrow in arrows for point in np.asarray(arrow.vertices)]
    (left, top), (right, bottom) = np.min(corners or [(0, 0)], 0), np.max(corners or [(0, 0)], 0)
    least = style.WIDTH - 0.2 if lines or style.room(ax) == np.inf else 0
    middle, half = (left + right) / 2, max(right - left + 0.2, least) / 2
    end = bottom + (0.25 + 0.2 * len(lines) if lines else 0)
    ax = style.axes(ax, end - top + (1.3 if outlined else 0.95), 2 * half + 0.2)
    ax.set(xlim=(middle - half, middle + half), ylim=(end + 0.1, top - 0.1), aspect="equal")
    ax.set_axis_off()
    for card in cards:
        _draw_card(ax, card, faces, outlined)
    for arrow in arrows:
        _arrow(ax, None, None, style.INK, 11, path=arrow, zorder=2.5, gid="edge")
    for i, line in enumerate(lines):
        indent = " " * (len(line) - len(line.lstrip()))
        text = indent + style.plain(line.strip(), width=100)
        ax.add_artist(_Scaled(middle - 3.2, bottom + 0.3 + 0.2 * i, text, 10, ha="left"))
    return ax


def _draw_card(
    ax: Axes, card: Card, faces: Mapping[Hashable, ColorType], outlined: Collection[Hashable]
) -> None:
    members, flag, _ = card.component
    _box(ax, card.x, card.y, card.width, card.height, "#F3F3F3", style.FAINT)
    edge, middles = card.x + PAD + card.pill, card.y + card.middles
    for name, text, y, height in zip(members, card.texts, middles, card.heights, strict=True):
        face = faces.get(name, "white")
        ink = style.ink_on(face)
        box = _box(ax, card.x + PAD, y - height / 2, card.pill, height, face, style.MUTED)
        if name in outlined:
            box.set(edgecolor=style.INK, linewidth=2.5, gid="mediator")
        ax.add_artist(_Scaled(edge - card.pill / 2, y, text, _FONT, color=ink, linespacing=1.0))
    if not card.linked:
        return
    hub, color = (edge + SIDE - 0.14, middles.mean()), style.POSITIVE if flag else style.NEGATIVE
    if flag:
        ax.add_patch(
            Circle(hub, 0.13, facecolor="white", edgecolor=color, linestyle="--", zorder=3)
        )
        ax.add_artist(_Scaled(*hub, "?", _FONT, color=color, zorder=4))
        for y in middles:
            _arrow(ax, hub, (edge, y), color, 8)
    else:
        ax.plot([hub[0] - 0.1] * 2, middles[[0, -1]], color=color, linewidth=1)
        for y in middles:
            _arrow(ax, (hub[0] - 0.1, y), (edge, y), color, 8)
    foot = "hidden common cause" if flag else "mutual interaction"
    foot = f"hidden cause: {flag:.0%}" if isinstance(flag, float) else foot
    ax.add_artist(
        _Scaled(card.side(0.5, 1)[0], card.y + card.height - 0.15, foot, 8.5, color=color)
    )


def _box(
    ax: Axes, x: float, y: float, width: float, height: float, face: ColorType, edge: str
) -> Patch:
    shape = "round,pad=0,rounding_size=0.07"
    return ax.add_patch(
        FancyBboxPatch((x, y), width, height, shape, fc=face, ec=edge, linewidth=0.8)
    )


def _arrow(
    ax: Axes, start: Point | None, tip: Point | None, color: str, head: float, **options: Any
) -> None:
    shape: dict[str, Any] = {
        "arrowstyle": "-|>",
        "mutation_scale": head,
        "shrinkA": 0,
        "shrinkB": 1,
    }
    ax.add_artist(FancyArrowPatch(start, tip, color=color, linewidth=1, **shape, **options))
