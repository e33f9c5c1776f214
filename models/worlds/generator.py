"""Random chain graphs, with a random mechanism for each column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from models.worlds.columns import Made, make_column, with_missing_cells
from models.worlds.forms import DEVELOPMENT
from models.worlds.held_out import HELD_OUT
from models.worlds.mechanisms import Interacting, Single
from models.worlds.rough_forms import ROUGH
from models.worlds.signals import Signals
from models.worlds.world import World

TYPES = ("numeric", "mixed", "discrete", "linear")
FORMS = {"smooth": DEVELOPMENT, "rough": ROUGH, "held-out": HELD_OUT}

_SMOOTH = ("continuous", "positive", "bounded")
_KINDS = {
    "linear": {"continuous": 1},
    "numeric": {"continuous": 12, "positive": 4, "bounded": 2, "derived": 1},
    "discrete": {"category, table": 1},
    "mixed": {
        "continuous": 6,
        "positive": 3,
        "bounded": 1,
        "point mass": 2,
        "heaped": 2,
        "count": 3,
        "derived": 3,
        "flag": 3,
        "flag, rare": 1,
        "ordered": 3,
        "category": 3,
        "category, 30 levels": 2,
        "category, 150+ levels": 1,
    },
}


def make_world(
    seed: int,
    columns: int = 12,
    types: str = "mixed",
    graph: str = "sparse",
    forms: str = "smooth",
    components: bool = True,
    missing: bool = True,
) -> World:
    """A random world.

    Parameters
    ----------
    seed
        Fixes the graph, the equations and the model to explain.
    columns
        The number of columns, at least 5.
    types
        "numeric": curves, interactions, changing spread, skew, heavy tails, bounds and derived
        columns. "mixed" adds counts, flags, categories, point masses, heaped readings and missing
        cells. "discrete": tables of chances. "linear": a linear Gaussian world.
    graph
        Whether `World.graph` is the "sparse" true graph or an "ordering". The rest is the same.
    forms
        The "smooth" or "rough" forms of mechanism, which are for development, or the "held-out"
        ones, which are kept for final figures.
    components
        Whether there are confounded and interacting components. Otherwise the graph is a DAG.
    missing
        Whether a mixed world has missing cells.
    """
    if types not in TYPES or graph not in ("sparse", "ordering") or columns < 5:
        raise ValueError(
            f"A world needs `types` among {TYPES}, `graph` 'sparse' or 'ordering', and at least 5 "
            f"`columns`, not {types!r}, {graph!r} and {columns}."
        )
    rng = np.random.default_rng([seed, columns, TYPES.index(types), list(FORMS).index(forms)])
    signals = Signals(rng, FORMS[forms], linear=types == "linear")
    builder = _Builder(signals, types, missing, [f"x{i:02}" for i in rng.permutation(columns)])
    while left := len(builder.names):
        choice = rng.random() if components and left > 1 else 1.0
        if choice < 0.12:
            builder.add_confounded(min(left, rng.integers(2, 5)))
        elif choice < 0.24:
            builder.add_interacting(min(left, rng.integers(2, 4)))
        else:
            builder.add_single()
    world = with_model(replace(signals, linear=False), builder.equations, builder.components)
    return replace(world, sparse=graph == "sparse")


def with_model(signals: Signals, equations: Sequence[Any], components: Sequence[Any]) -> World:
    """A world whose model reads 4 to 8 columns, most of them late in the causal order."""
    visible = [j for j, column in enumerate(signals.columns) if column.name]
    count = int(np.clip(len(visible) // 2 + signals.rng.integers(-1, 2), 4, 8))
    weights = np.linspace(1, 4, len(visible))
    inputs = signals.rng.choice(visible, count, replace=False, p=weights / weights.sum()).tolist()
    model = replace(signals, forms=DEVELOPMENT).model(inputs)
    return World(signals.columns, equations, components, model, tuple(inputs))


class _Builder:
    """Adds components one at a time, and extends the pilot sample as it goes."""

    def __init__(self, signals: Signals, types: str, missing: bool, names: list[str]) -> None:
        self.signals, self.rng, self.names = signals, signals.rng, names
        self.kinds, self.missing = _KINDS[types], missing and types == "mixed"
        self.equations: list[Any] = []
        self.components: list[tuple[tuple[int, ...], bool]] = []

    def add_single(self) -> None:
        kind = self._kind(list(self.kinds))
        operands = self._visible(lambda column: column.kind in _SMOOTH)
        if kind == "derived" and len(operands) > 1:
            parents = self.rng.choice(operands, 2, replace=False).tolist()
        elif kind.endswith("levels"):
            parents = self._parents(self._visible(lambda column: 0 < column.levels < 30), most=1)
        else:
            kind, parents = kind.replace("derived", "positive"), self._parents(self._visible())
        self.components.append(((self._add_column(kind, parents),), False))

    def add_confounded(self, size: int) -> None:
        candidates = self._visible()
        kind = self._kind(["continuous", "flag", "category, table"])
        hidden = self._add([make_column(kind, self.signals, [])], [], named=False)
        kinds = [kind for kind in self.kinds if not kind.endswith(("derived", "levels"))]
        members = tuple(
            self._add_column(self._kind(kinds), [*self._parents(candidates, most=2), *hidden])
            for _ in range(size)
        )
        self.components.append((members, True))

    def add_interacting(self, size: int) -> None:
        if "continuous" in self.kinds:
            kinds = [self._kind(_SMOOTH) for _ in range(size - 1)]
            kinds.append(self._kind([*_SMOOTH, "flag", "ordered"]))
        else:
            size, kinds = 2, ["category, table"] * 2
        # Members share the shape of their noise, so a far tail in one is no farther in another.
        plain = set(kinds).isdisjoint(["positive", "bounded"])
        shape = self.signals.pick(self.signals.forms.shapes[: 3 if plain else 1])
        parents = [self._parents(self._visible(), most=2) for _ in kinds]
        made = [make_column(k, self.signals, p, shape) for k, p in zip(kinds, parents, strict=True)]
        loadings = self.rng.uniform(0.6, 0.9, size) * self.rng.choice([-1, 1], size)
        correlation = np.outer(loadings, loadings) + np.diag(1 - loadings**2)
        members = self._add(made, set().union(*parents), correlation=correlation)
        self.components.append((members, False))

    def _add_column(self, kind: str, parents: list[int]) -> int:
        made = make_column(kind, self.signals, parents)
        if self.missing and kind != "derived" and self.rng.random() < 0.15:
            made = with_missing_cells(made, self.signals, parents)
        return self._add([made], parents)[0]

    def _add(
        self, made: list[Made], parents: Any, named: bool = True, correlation: Any = None
    ) -> tuple[int, ...]:
        columns, mechanisms = zip(*made, strict=True)
        start = len(self.signals.columns)
        members, parents = tuple(range(start, start + len(made))), tuple(sorted(parents))
        equation: Any = Single((start,), parents, mechanisms[0])
        if len(made) > 1:
            equation = Interacting(members, parents, mechanisms, correlation)
        self.equations.append(equation)
        self.signals.extend(
            [replace(c, name=self.names.pop()) if named else c for c in columns], equation
        )
        return members

    def _kind(self, options: Sequence[str]) -> str:
        weights = np.array([self.kinds.get(kind, 0) for kind in options])
        return options[self.rng.choice(len(options), p=weights / weights.sum())]

    def _visible(self, test: Any = bool) -> list[int]:
        return [j for j, column in enumerate(self.signals.columns) if column.name and test(column)]

    def _parents(self, candidates: list[int], most: int = 4) -> list[int]:
        count = min(self.rng.choice(5, p=[0.1, 0.25, 0.35, 0.22, 0.08]), most, len(candidates))
        return self.rng.choice(candidates, count, replace=False).tolist() if count else []
