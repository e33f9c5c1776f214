"""A random mechanism for each kind of column."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from models.worlds import mechanisms as m
from models.worlds.signals import PILOT_ROWS, Signals
from models.worlds.world import Column

type Made = tuple[Column, Any]
type Parents = Sequence[int]


def make_column(
    kind: str, signals: Signals, parents: Parents, shape: m.Curve | None = None
) -> Made:
    """An unnamed column and its mechanism. `shape` fixes the noise of a continuous one."""
    match kind:
        case "continuous" | "positive" | "bounded":
            return Column(None, kind), _continuous(kind, signals, parents, shape)
        case "point mass":
            return Column(None, kind), _point_mass(signals, parents)
        case "heaped":
            return Column(None, kind), _heaped(signals, parents)
        case "count":
            return Column(None, kind, np.int64), _count(signals, parents)
        case "flag" | "flag, rare" | "ordered":
            return _ordered(kind, signals, parents)
        case "category":
            return _category(signals, parents)
        case "derived":
            return Column(None, kind), _derived(signals, *parents)
    return _table(kind, signals, parents)


def with_missing_cells(made: Made, signals: Signals, parents: Parents) -> Made:
    """The same column, missing with a probability that depends on a parent."""
    (column, mechanism), mean, chance = made, signals.mean(parents[:1]), signals.forms.chance
    level = signals.rng.uniform(-2.8, -1.2)
    dtype = column.dtype if isinstance(column.dtype, pd.CategoricalDtype) else float
    incomplete = m.Altered(mechanism, lambda x: chance(level + 0.8 * mean(x)), lambda cells: np.nan)
    return replace(column, kind=f"{column.kind}, missing", dtype=dtype), incomplete


def _latent(signals: Signals, parents: Parents, shape: m.Curve, varying: bool = False) -> m.Latent:
    """A number of variance near 1, of which the parents explain 30 to 80%."""
    share = signals.rng.uniform(0.3, 0.8) if parents else 0.0
    noise = shape(signals.rng.standard_normal(PILOT_ROWS))
    centre, sd = noise.mean(), noise.std() / np.sqrt(1 - share)
    mean, spread = signals.mean(parents), signals.forms.spread
    driver = signals.score(signals.pick(parents)) if parents and varying else None
    return m.Latent(
        lambda x: np.sqrt(share) * mean(x),
        lambda x: spread(driver(x)) if driver else 1.0,
        lambda z: (shape(z) - centre) / sd,
    )


def _continuous(
    kind: str, signals: Signals, parents: Parents, shape: m.Curve | None = None
) -> m.Continuous:
    rng, forms = signals.rng, signals.forms
    unit = np.exp(rng.uniform(0, 3))
    if signals.linear:
        return m.Continuous(_latent(signals, parents, np.asarray), offset=rng.normal(), unit=unit)
    shape = shape or (signals.pick(forms.shapes) if kind == "continuous" else forms.shapes[0])
    latent = _latent(signals, parents, shape, varying=rng.random() < 0.35)
    if kind == "positive":
        return m.Continuous(latent, forms.positive, unit=unit)
    if kind == "bounded":
        return m.Continuous(latent, forms.bounded, unit=signals.pick([1.0, 100.0]))
    return m.Continuous(latent, offset=unit * rng.uniform(-2, 8), unit=unit)


def _point_mass(signals: Signals, parents: Parents) -> Any:
    """An amount that is often zero, or a reading that stops at a limit."""
    if signals.rng.random() < 0.4:
        reading = _continuous("continuous", signals, parents)
        limit = np.round(reading.offset + reading.unit * signals.rng.uniform(0.3, 1))
        capped = m.Link(lambda y: np.minimum(reading.offset + reading.unit * y, limit), np.asarray)
        return m.Continuous(reading.latent, capped)
    mean, level, chance = signals.mean(parents), signals.rng.uniform(-1, 0.3), signals.forms.chance
    amount = _continuous("positive", signals, parents)
    return m.Altered(amount, lambda x: chance(level + mean(x)), lambda cells: 0.0)


def _heaped(signals: Signals, parents: Parents) -> m.Altered:
    """A reading in steps of 2, which is often rounded to a multiple of 10."""
    latent, share = (
        _continuous("continuous", signals, parents).latent,
        signals.rng.uniform(0.2, 0.6),
    )
    even = m.Continuous(latent, m.Link(lambda y: np.round(8 * y), np.asarray), 120.0, 2.0)
    return m.Altered(even, lambda x: share, lambda cells: np.round(cells, -1))


def _count(signals: Signals, parents: Parents) -> m.Count:
    mean, size, rate = signals.mean(parents), signals.rng.uniform(0.7, 5), signals.forms.rate
    return m.Count(lambda x: size * rate(3 * np.tanh(mean(x) / 3)), signals.pick([0.0, 0.5]))


def _ordered(kind: str, signals: Signals, parents: Parents) -> Made:
    rng = signals.rng
    latent = _latent(signals, parents, signals.pick(signals.forms.latent_shapes))
    if kind == "ordered":
        shares = rng.dirichlet(np.full(rng.integers(3, 8), 4.0)).cumsum()[:-1]
        dtype = signals.pick([np.int64, _labels(len(shares) + 1, ordered=True)])
    else:
        shares = [rng.uniform(0.2, 0.8) if kind == "flag" else rng.uniform(0.95, 0.98)]
        dtype = signals.pick([bool, np.int64, _labels(2)])
    cuts = np.quantile(latent.draw(rng.standard_normal(PILOT_ROWS), signals.pilot), shares)
    return Column(None, kind, dtype, len(cuts) + 1), m.Ordered(latent, cuts)


def _category(signals: Signals, parents: Parents) -> Made:
    if not parents:
        return _table("category, table", signals, parents)
    levels = int(signals.rng.integers(3, 7))
    base, loadings = signals.rng.normal(0, 0.5, levels), signals.rng.normal(0, 0.8, (levels, 2))
    mechanism = m.Softmax(base, loadings, (signals.mean(parents), signals.mean(parents)))
    return Column(None, "category", _labels(levels), levels), mechanism


def _table(kind: str, signals: Signals, parents: Parents) -> Made:
    """A category whose parents all have levels. One with many has a long tail of rare ones."""
    low, high = {"category, 30 levels": (30, 31), "category, 150+ levels": (150, 220)}.get(
        kind, (2, 6)
    )
    levels, columns = int(signals.rng.integers(low, high)), [signals.columns[j] for j in parents]
    sizes = [column.levels + ("missing" in column.kind) for column in columns]
    chances = signals.forms.table(signals.rng, (*sizes, levels))
    if levels >= 30:
        chances = chances / (5 + signals.rng.permutation(levels)) ** 0.5
    dtype = signals.pick([bool, _labels(2)]) if levels == 2 else _labels(levels)
    return Column(None, kind, dtype, levels), m.Table(tuple(parents), chances)


def _derived(signals: Signals, j: int, k: int) -> m.Derived:
    """A sum, difference, product or ratio, perhaps rounded to about a fiftieth of its spread."""
    operations = [np.add, np.subtract, np.multiply]
    if signals.columns[k].kind == "positive":
        operations = [*operations, np.divide, np.divide]
    operation = signals.pick(operations)
    if signals.rng.random() < 0.5:
        return m.Derived(lambda x: operation(x[j], x[k]))
    digits = int(np.round(-np.log10(operation(signals.pilot[j], signals.pilot[k]).std() / 50)))
    return m.Derived(lambda x: np.round(operation(x[j], x[k]), digits))


def _labels(count: int, ordered: bool = False) -> pd.CategoricalDtype:
    return pd.CategoricalDtype([f"v{i}" for i in range(count)], ordered=ordered)
