"""Where the cards and arrows of a chain graph go. No arrow passes through a card on its way.

Lengths are in inches at full size, and y runs downwards.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, field
from itertools import combinations, pairwise

import numpy as np
from matplotlib.path import Path

from probshap.plots import style
from probshap.results.steps import GraphComponent

PAD, SIDE = 0.12, 0.62
_LETTER, _LINE, _GAP, _FOOT = 0.078, 0.155, 0.5, 0.2
_NAME_WIDTH = 26
_SWEEPS = 8

type Point = tuple[float, float]


@dataclass(eq=False)
class Card:
    """A component's box. `x` and `y` are its top left corner.

    `notes` has a further line of text for some of the members.
    """

    component: GraphComponent
    notes: Mapping[Hashable, str] = field(default_factory=dict)
    x: float = 0.0
    y: float = 0.0

    def __post_init__(self) -> None:
        members, flag, _ = self.component
        self.linked = len(members) > 1 and flag is not None
        self.texts = [style.plain(name, _NAME_WIDTH, lines=3) for name in members]
        for i, name in enumerate(members):
            if name in self.notes:
                self.texts[i] += f"\n{self.notes[name]}"
        self.pill = max(_LETTER * style.letters(self.texts) + 0.2, 0.7)
        self.heights = np.array([_LINE * (text.count("\n") + 1) + 0.1 for text in self.texts])
        self.middles = PAD + np.cumsum(self.heights + 0.06) - 0.06 - self.heights / 2
        self.width = self.pill + 2 * PAD + (SIDE if self.linked else 0)
        self.height = self.middles[-1] + self.heights[-1] / 2 + PAD + (_FOOT if self.linked else 0)

    def side(self, across: float, down: float) -> Point:
        return self.x + across * self.width, self.y + down * self.height


def serpentine(cards: list[Card]) -> list[Path]:
    """Place an ordering on a grid, left to right and then back, and return its arrows."""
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
    return [_straight(a, b) for a, b in pairwise(cards)]


def _straight(a: Card, b: Card) -> Path:
    if b.y > a.y + a.height:
        return Path([a.side(0.5, 1), b.side(0.5, 0)], [Path.MOVETO, Path.LINETO])
    return Path([a.side(b.x > a.x, 0.5), b.side(b.x < a.x, 0.5)], [Path.MOVETO, Path.LINETO])


@dataclass(eq=False)
class _Slot:
    """A place in a layer: for a card, or kept free for the arrows of one source to pass."""

    height: float
    middle: float = 0.0
    before: list["_Slot"] = field(default_factory=list)
    after: list["_Slot"] = field(default_factory=list)


def layered(cards: list[Card]) -> list[Path]:
    """Place a sparse graph from left to right, by Sugiyama's method, and return its arrows.

    An arrow runs level through each layer that it passes, in a slot of its own, and bends only in
    the gaps between layers.
    """
    depths = _depths(cards)
    layers: list[list[_Slot]] = [[] for _ in range(max(depths.values()) + 1)]
    slots = {card: _Slot(card.height + 0.2) for card in cards}
    for card in cards:
        layers[depths[card]].append(slots[card])
    passes: dict[tuple[Card, int | None, int], _Slot] = {}
    routes: dict[Card, list[tuple[Card, int | None, list[_Slot]]]] = {card: [] for card in cards}
    for target in cards:
        for source, member in _sources(cards, target):
            chain = [slots[source]]
            for depth in range(depths[source] + 1, depths[target]):
                if (source, member, depth) not in passes:
                    passes[source, member, depth] = _Slot(0.12)
                    layers[depth].append(passes[source, member, depth])
                chain.append(passes[source, member, depth])
            for a, b in pairwise([*chain, slots[target]]):
                if a not in b.before:
                    b.before.append(a)
                    a.after.append(b)
            routes[target].append((source, member, chain[1:]))
    _untangle(layers)

    widths = np.zeros(len(layers))
    np.maximum.at(widths, list(depths.values()), [card.width for card in depths])
    lefts = np.cumsum(widths + 1.4 * _GAP) - widths - 1.4 * _GAP
    for card, slot in slots.items():
        card.x, card.y = lefts[depths[card]], slot.middle - card.height / 2

    arrows = []
    for target, incoming in routes.items():
        ways = []
        for source, member, passed in incoming:
            start, depth = _start(source, member), depths[source]
            levels = [start[1], *(slot.middle for slot in passed)]
            spans = [(lefts[k], lefts[k] + widths[k]) for k in range(depth, depths[target])]
            points = [(x, y) for span, y in zip(spans, levels, strict=True) for x in span]
            ways.append([start, *points[1:]])
        # Arrows arrive in the order in which they approach, so that their ends do not cross.
        for k, way in enumerate(sorted(ways, key=lambda way: way[-1][1])):
            arrows.append(_curve(way, target.side(0, (k + 1) / (len(ways) + 1))))
    return arrows


def _depths(cards: list[Card]) -> dict[Card, int]:
    """Each card's layer: after all its parents or, if it has none, just before its children."""
    depths: dict[Card, int] = {}
    home: dict[Hashable, Card] = {}
    for card in cards:
        depths[card] = 1 + max((depths[home[name]] for name in card.component.parents), default=-1)
        home |= dict.fromkeys(card.component.members, card)
    for card in cards:
        if not card.component.parents:
            children = (c for c in cards if any(home[name] is card for name in c.component.parents))
            depths[card] = min((depths[child] for child in children), default=1) - 1
    return depths


def _sources(cards: list[Card], target: Card) -> list[tuple[Card, int | None]]:
    """Each parent's card and place in it. The place is None if all of a card's members are."""
    found: list[tuple[Card, int | None]] = []
    for card in cards:
        members = card.component.members
        places = [i for i, name in enumerate(members) if name in target.component.parents]
        found += [(card, None)] if len(places) == len(members) else [(card, i) for i in places]
    return found


def _start(card: Card, member: int | None) -> Point:
    if member is None:
        return card.side(1, 0.5)
    return card.x + PAD + card.pill, card.y + card.middles[member]


def _untangle(layers: list[list[_Slot]]) -> None:
    """Sweep back and forth, moving each slot towards its neighbours, and keep the best sweep."""
    for layer in layers:
        _stack(layer, [0.0] * len(layer))
    best: tuple[float, dict[_Slot, float]] = np.inf, {}
    for sweep in range(_SWEEPS):
        for layer in layers[::-1] if sweep % 2 else layers:
            neighbours = [(slot.after if sweep % 2 else slot.before) or [slot] for slot in layer]
            _stack(layer, [float(np.mean([n.middle for n in near])) for near in neighbours])
        if (crossings := sum(map(_crossings, layers))) <= best[0]:
            best = crossings, {slot: slot.middle for layer in layers for slot in layer}
    for slot, middle in best[1].items():
        slot.middle = middle


def _stack(layer: list[_Slot], targets: list[float]) -> None:
    """Put slots as near to their target heights as they can be without overlapping."""
    from scipy.optimize import isotonic_regression

    order = np.argsort(targets, kind="stable")
    heights = np.array([layer[i].height for i in order])
    offsets = np.cumsum(heights) - heights / 2
    middles = isotonic_regression(np.array(targets)[order] - offsets).x + offsets
    for i, middle in zip(order, middles, strict=True):
        layer[i].middle = middle


def _crossings(layer: list[_Slot]) -> int:
    edges = [(parent.middle, slot.middle) for slot in layer for parent in slot.before]
    return sum((a - c) * (b - d) < 0 for (a, b), (c, d) in combinations(edges, 2))


def _curve(way: list[Point], tip: Point) -> Path:
    """Horizontal lines through the layers, joined by S-bends. `way` has each line's two ends."""
    points = [*way, (tip[0] - 0.14, tip[1]), tip]
    vertices, codes = [points[0]], [Path.MOVETO]
    for k, (a, b) in enumerate(pairwise(points)):
        if k % 2:
            halfway = (a[0] + b[0]) / 2
            vertices += [(halfway, a[1]), (halfway, b[1]), b]
            codes += [Path.CURVE4] * 3
        else:
            vertices.append(b)
            codes.append(Path.LINETO)
    return Path(vertices, codes)
