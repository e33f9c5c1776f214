"""The chain graph: a card for each component, with its members and what links them."""

import textwrap
from collections.abc import Hashable, Iterable
from dataclasses import dataclass
from itertools import pairwise
from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.patches import Circle, FancyArrowPatch, FancyBboxPatch
from matplotlib.text import Text

from probshap.plots import style
from probshap.results import Explanation
from probshap.results.selecting import as_list
from probshap.results.steps import Component, columns_of, components, known_columns

# Lengths are in inches at full size; the drawing shrinks as one to fit its axes.
_FONT, _LETTER, _LINE = 9.5, 0.078, 0.155
_PAD, _GAP, _SIDE, _FOOT = 0.12, 0.5, 0.62, 0.2
_NAME_WIDTH = 26


def graph(result: Explanation, *, ax: Axes | None = None) -> Axes:
    """The causal graph that the result assumes, with its hidden causes and interactions."""
    if not result.settings.get("graph"):
        raise ValueError(
            f"These {result.settings['kind']} values use no chain graph, so there is none to draw."
        )
    cards, sparse = _cards(result), result.settings["graph"]["parents"] is not None
    ax = _draw(ax, cards, sparse, set(), [])
    arrows = "Arrows run from causes to effects."
    order = "Features may cause all those that come later along the arrows."
    return style.finish(ax, "Assumed causal graph", None, arrows if sparse else order)


def steps(result: Explanation, coalition: Iterable[Hashable], *, ax: Axes | None = None) -> Axes:
    """The sampling steps for a coalition in words, under the graph with known features dark."""
    coalition = as_list(coalition)
    known = set(known_columns(result, coalition))
    lines = [
        line
        for number, sentence in enumerate(result.steps(coalition), 1)
        for line in textwrap.wrap(f"{number}. {sentence}", 84, subsequent_indent="    ")
    ]
    cards = _cards(result) if result.settings["kind"] == "causal" else []
    names = (name for card in cards for name in card.component.members)
    marked = {name for name in names if known.issuperset(columns_of(result, [name]))}
    sparse = bool(cards) and result.settings["graph"]["parents"] is not None
    ax = _draw(ax, cards, sparse, marked, lines)
    note = "Dark features are known, and the others are drawn." if cards else ""
    return style.finish(ax, "How one sample is drawn", None, note)


@dataclass
class _Card:
    """A component's box. `x` and `y` are its top left corner, and y runs downwards."""

    component: Component
    x: float = 0.0
    y: float = 0.0

    def __post_init__(self) -> None:
        members, flag, _ = self.component
        self.linked = len(members) > 1 and flag is not None
        self.texts = [style.plain(name, _NAME_WIDTH, lines=3) for name in members]
        self.pill = max(_LETTER * style.letters(self.texts) + 0.2, 0.7)
        self.heights = np.array([_LINE * (text.count("\n") + 1) + 0.1 for text in self.texts])
        self.middles = _PAD + np.cumsum(self.heights + 0.06) - 0.06 - self.heights / 2
        self.width = self.pill + 2 * _PAD + _SIDE * self.linked
        self.height = self.middles[-1] + self.heights[-1] / 2 + _PAD + _FOOT * self.linked

    def side(self, across: float, down: float) -> tuple[float, float]:
        return self.x + across * self.width, self.y + down * self.height


class _Scaled(Text):
    """Text whose size is fixed in data units, so that it keeps to its box at any figure size."""

    def __init__(self, x: float, y: float, text: str, size: float, **options: Any) -> None:
        super().__init__(x, y, text, **{"ha": "center", "va": "center"} | options)  # type: ignore[arg-type]
        self.full_size = size
        self.set_in_layout(False)

    def draw(self, renderer: Any) -> None:
        assert self.axes is not None
        inch = np.diff(self.axes.transData.transform([(0, 0), (1, 0)])[:, 0])[0]
        self.get_fontproperties().set_size(self.full_size * inch / renderer.points_to_pixels(72))
        super().draw(renderer)


def _cards(result: Explanation) -> list[_Card]:
    graph = result.settings["graph"]
    parts = components(graph)
    if result.settings["kind"] != "causal":
        parts = [part._replace(confounding=None) for part in parts]
    cards = [_Card(part) for part in parts]
    (_wind if graph["parents"] is None else _layer)(cards)
    return cards


def _wind(cards: list[_Card]) -> None:
    """Lay an ordering out on a grid, left to right and then back."""
    widest = max(card.width for card in cards)
    across = max(int((style.WIDTH + 1 + _GAP) // (widest + _GAP)), 2)
    rows = [cards[start : start + across] for start in range(0, len(cards), across)]
    places = [
        i % across if i // across % 2 == 0 else across - 1 - i % across for i in range(len(cards))
    ]
    widths = np.zeros(across)
    np.maximum.at(widths, places, [card.width for card in cards])
    middles, top = np.cumsum(widths + _GAP) - _GAP - widths / 2, 0.0
    for card, place in zip(cards, places, strict=True):
        card.x = middles[place] - card.width / 2
    for row in rows:
        height = max(card.height for card in row)
        for card in row:
            card.y = top + (height - card.height) / 2
        top += height + 0.8 * _GAP


def _layer(cards: list[_Card]) -> None:
    """Lay a sparse graph out from left to right, with each component after its parents."""
    home: dict[Hashable, tuple[int, _Card]] = {}
    layers: dict[int, list[_Card]] = {}
    for card in cards:
        depth = 1 + max((home[name][0] for name in card.component.parents), default=-1)
        home |= dict.fromkeys(card.component.members, (depth, card))
        layers.setdefault(depth, []).append(card)
    left = 0.0
    for _, layer in sorted(layers.items()):
        layer.sort(key=lambda c: np.mean([home[p][1].y for p in c.component.parents] or [0]))
        top = -sum(card.height + 0.3 for card in layer) / 2
        for card in layer:
            card.x, card.y = left, top + 0.15
            top += card.height + 0.3
        left += max(card.width for card in layer) + 1.4 * _GAP


def _draw(ax: Axes | None, cards: list[_Card], sparse: bool, marked: set, lines: list[str]) -> Axes:
    arrows = list(_sparse_arrows(cards) if sparse else _order_arrows(cards))
    corners = [card.side(*corner) for card in cards for corner in ((0, 0), (1, 1))]
    corners += [_apex(*arrow) for arrow in arrows]
    (left, top), (right, bottom) = np.min(corners or [(0, 0)], 0), np.max(corners or [(0, 0)], 0)
    least = style.WIDTH - 0.2 if lines or style.room(ax) == np.inf else 0
    middle, half = (left + right) / 2, max(right - left + 0.2, least) / 2
    end = bottom + (0.25 + 0.2 * len(lines) if lines else 0)
    ax = style.axes(ax, end - top + 0.95, 2 * half + 0.2)
    ax.set(xlim=(middle - half, middle + half), ylim=(end + 0.1, top - 0.1), aspect="equal")
    ax.set_axis_off()
    for card in cards:
        _draw_card(ax, card, marked)
    for start, tip, bend in arrows:
        _arrow(ax, start, tip, style.INK, 13, connectionstyle=f"arc3,rad={bend}", zorder=2.5)
    for i, line in enumerate(lines):
        indent = " " * (len(line) - len(line.lstrip()))
        text = indent + style.plain(line.strip(), width=100)
        ax.add_artist(_Scaled(middle - 3.2, bottom + 0.3 + 0.2 * i, text, 10, ha="left"))
    return ax


def _order_arrows(cards: list[_Card]) -> Iterable[tuple[Any, Any, float]]:
    for a, b in pairwise(cards):
        if b.y > a.y + a.height:
            yield a.side(0.5, 1), b.side(0.5, 0), 0
        else:
            yield a.side(b.x > a.x, 0.5), b.side(b.x < a.x, 0.5), 0


def _sparse_arrows(cards: list[_Card]) -> Iterable[tuple[Any, Any, float]]:
    """An arrow from each parent, or one from a component if all of its members are parents."""
    for b in cards:
        starts = []
        for a in cards:
            own = [i for i, name in enumerate(a.component.members) if name in b.component.parents]
            if len(own) == len(a.middles):
                starts.append((a.side(1, 0.5), a))
            else:
                starts += [((a.x + _PAD + a.pill, a.y + a.middles[i]), a) for i in own]
        middle = b.side(0, 0.5)
        routes = [
            (start, [card for card in cards if card is not a and card is not b])
            for start, a in starts
        ]
        # Arrows arrive in the order in which they approach, so that their ends do not cross.
        routes.sort(key=lambda r: _curve(r[0], middle, _clear_bend(r[0], middle, r[1]), 0.9)[1])
        for k, (start, others) in enumerate(routes):
            tip = b.side(0, (k + 1) / (len(routes) + 1))
            yield start, tip, _clear_bend(start, tip, others)


def _clear_bend(start: Any, tip: Any, others: list[_Card]) -> float:
    """The slightest bend that takes an arrow past the most cards."""
    boxes = np.array([(*card.side(0, 0), *card.side(1, 1)) for card in others]).reshape(-1, 1, 4)

    def crossings(bend: float) -> int:
        path = _curve(start, tip, bend, np.linspace(0, 1, 40)[:, None])
        inside = (path > boxes[..., :2] - 0.06) & (path < boxes[..., 2:] + 0.06)
        return inside.all(axis=2).any(axis=1).sum()

    return min((sign * bend for bend in np.arange(9) / 10 for sign in (1, -1)), key=crossings)


def _curve(start: Any, tip: Any, bend: float, t: Any) -> np.ndarray:
    """Points of matplotlib's "arc3" curve, on axes whose y runs downwards."""
    a, b = np.array(start), np.array(tip)
    control = (a + b) / 2 + bend * np.array([a[1] - b[1], b[0] - a[0]])
    return (1 - t) ** 2 * a + 2 * t * (1 - t) * control + t**2 * b


def _apex(start: Any, tip: Any, bend: float) -> Any:
    return tuple(_curve(start, tip, bend, 0.5))


def _draw_card(ax: Axes, card: _Card, marked: set) -> None:
    members, flag, _ = card.component
    _box(ax, card.x, card.y, card.width, card.height, "#F3F3F3", style.FAINT)
    edge, middles = card.x + _PAD + card.pill, card.y + card.middles
    for name, text, y, height in zip(members, card.texts, middles, card.heights, strict=True):
        face, ink = (style.NEGATIVE, "white") if name in marked else ("white", style.INK)
        _box(ax, card.x + _PAD, y - height / 2, card.pill, height, face, style.MUTED)
        ax.add_artist(_Scaled(edge - card.pill / 2, y, text, _FONT, color=ink, linespacing=1.0))
    if not card.linked:
        return
    hub, color = (edge + _SIDE - 0.14, middles.mean()), style.POSITIVE if flag else style.NEGATIVE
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


def _box(ax: Axes, x: float, y: float, width: float, height: float, face: str, edge: str) -> None:
    shape = "round,pad=0,rounding_size=0.07"
    ax.add_patch(FancyBboxPatch((x, y), width, height, shape, fc=face, ec=edge, linewidth=0.8))


def _arrow(ax: Axes, start: Any, tip: Any, color: str, head: float, **options: Any) -> None:
    shape: dict[str, Any] = {
        "arrowstyle": "-|>",
        "mutation_scale": head,
        "shrinkA": 0,
        "shrinkB": 1,
    }
    ax.add_artist(FancyArrowPatch(start, tip, color=color, linewidth=1, **shape, **options))
