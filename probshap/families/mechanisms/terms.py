"""The terms of an additive regression, and the search for terms that it still lacks."""

from collections.abc import Collection, Iterable, Sequence
from itertools import combinations
from math import prod

import numpy as np

from probshap.families.mechanisms.inputs import Basis, Input

type Term = tuple[Basis, ...]
"""The products of one function from each basis."""

type Rows = np.ndarray | slice

_WIDEST_TERM = 400
_FEW_INPUTS = 4
_FIRST_WIDTH = 260
_MOST_PAIRED = 10
_EXPECTED_PAIRS = 5
_MOST_ADDED = 12
_LEAST_EVIDENCE = 1.5
_ROWS_AT_ONCE = 16384
# The prior variances that a score test tries, in units of a coefficient's sampling variance.
_TESTED_VARIANCES = np.geomspace(0.3, 3000, 6)
_SIMPLE = ("linear", "levels", "missing", "point masses")
_ROUGHNESS = {"curve": 1, "fine curve": 2, "detail": 3}


def width(term: Term) -> int:
    return prod([basis.width for basis in term])


def key(term: Term) -> tuple[tuple[int, str], ...]:
    return tuple((basis.input.register, basis.name) for basis in term)


def design(terms: Sequence[Term], rows: Rows, count: int) -> np.ndarray:
    """The terms' functions at `count` training rows: (functions, rows)."""
    matrix, start = np.empty((sum(map(width, terms)), count)), 0
    for term in terms:
        matrix[start : start + width(term)] = product([basis.at(rows) for basis in term])
        start += width(term)
    return matrix


def product(factors: Sequence[np.ndarray]) -> np.ndarray:
    result = factors[0]
    for factor in factors[1:]:
        result = (result[:, None] * factor).reshape(-1, factor.shape[1])
    return result


def inclusion(term: Term, inputs: int) -> float:
    """The prior probability that a term is not zero. It falls as the inputs grow in number."""
    if len(term) == 1 and term[0].input.column < 0:
        return 1.0
    main = min(1.0, 3 / inputs)
    roughness = sum(_ROUGHNESS.get(basis.name, 0) for basis in term)
    if len(term) == 1:
        return main * 0.6**roughness
    # However many pairs there are, only a few are expected to interact.
    return min(0.5 * main**1.5, 2 * _EXPECTED_PAIRS / inputs**2) * 0.5**roughness


def first_terms(inputs: Sequence[Input], rows: int, pairs: bool) -> list[Term]:
    """The terms of the first fit, which need no score test."""
    terms: list[Term] = []
    room = _FIRST_WIDTH
    for names in (_SIMPLE, ("curve",), ("fine curve",)):
        more = [(i.bases[name],) for i in inputs for name in names if name in i.bases]
        if len(inputs) > _FEW_INPUTS:
            more = [term for term in more if width(term) <= 32 or term[0].input.column < 0]
        if terms and sum(map(width, more)) > min(room, 2 * rows):
            break
        terms += more
        room -= sum(map(width, more))
    if pairs and len(inputs) <= _FEW_INPUTS:
        terms += [term for term in simple_pairs(inputs) if width(term) <= 32]
        discrete = [i for i in inputs if i.is_discrete]
        if len(discrete) > 1 and 4 < prod(i.size for i in discrete) <= min(128, rows):
            terms.append(tuple(i.cells for i in discrete))
    return terms


def simple_pairs(inputs: Sequence[Input]) -> list[Term]:
    bases = [i.bases[name] for i in inputs for name in ("linear", "levels") if name in i.bases]
    return list(combinations(bases, 2))


def propose(
    inputs: Sequence[Input],
    active: Sequence[Term],
    tried: Collection[object],
    rows: Rows,
    gradient: np.ndarray,
    information: np.ndarray,
    pairs: bool,
) -> list[Term]:
    """Terms that score tests favour. `active` holds the terms that matter, the strongest first."""
    # Half of it is the empirical information, so that a few outliers cannot add a term.
    information = (information + np.square(gradient)) / 2
    scored = list(_main_evidence(inputs, rows, gradient, information))
    if pairs and len(inputs) > 1:
        leading = list(dict.fromkeys(b.input for term in active for b in term))[:_MOST_PAIRED]
        scored += _pair_evidence(_paired(inputs, leading, active), rows, gradient, information)
        scored += _cell_evidence(leading, rows, gradient, information)
    odds = [
        (evidence + 0.5 * np.log(inclusion(term, len(inputs))), term)
        for evidence, term in scored
        if evidence > _LEAST_EVIDENCE + (width(term) / 40 if len(term) > 1 else 0)
        and key(term) not in tried
    ]
    chosen: list[Term] = []
    for evidence, term in sorted(odds, key=lambda pair: -pair[0])[:_MOST_ADDED]:
        if evidence > 0 and (not chosen or sum(map(width, [*chosen, term])) <= _WIDEST_TERM):
            chosen.append(term)
    return chosen


def strongest_evidence(
    inputs: Sequence[Input], rows: Rows, gradient: np.ndarray, information: np.ndarray
) -> list[float]:
    """For each input, the log Bayes factor of a score test for any main effect."""
    found = dict.fromkeys(inputs, 0.0)
    for evidence, (basis,) in _main_evidence(inputs, rows, gradient, information):
        found[basis.input] += max(evidence, 0)
    return list(found.values())


def _evidence(score: np.ndarray, information: np.ndarray) -> np.ndarray:
    """Each coefficient's log Bayes factor under several prior variances, along a first axis."""
    variances = _TESTED_VARIANCES / max(float(information.mean()), 1e-300)
    variances = variances.reshape(-1, *[1] * score.ndim)
    gain = 1 + variances * information
    return (np.square(score) * variances / gain - np.log(gain)) / 2


def _main_evidence(
    inputs: Sequence[Input], rows: Rows, gradient: np.ndarray, information: np.ndarray
) -> Iterable[tuple[float, Term]]:
    for regressor in inputs:
        if not regressor.bases:
            continue
        index, length = regressor.index[rows], regressor.size + 1
        total = np.bincount(index, gradient, length)
        if regressor.knots is not None:
            upper = np.bincount(index, gradient * regressor.fraction[rows], length)
            total -= upper
            total[1:] += upper[:-1]
        mass = np.bincount(regressor.entry[rows], information, length)
        table, starts = regressor.all_functions
        table = table - mass @ table / mass.sum()
        each = _evidence(total @ table, mass @ np.square(table))
        best = np.add.reduceat(each, starts, axis=1).max(axis=0)
        yield from ((e, (basis,)) for e, basis in zip(best, regressor.bases.values(), strict=True))


def _paired(inputs: Sequence[Input], leading: list[Input], active: Sequence[Term]) -> list[Basis]:
    """The bases whose products are tested. Finer ones join as coarser ones prove to interact."""
    bases = [i.bases[name] for i in inputs for name in _SIMPLE if name in i.bases]
    bases = [b for b in bases if b.width <= (200 if b.input in leading else 6)]
    bases += [i.bases["curve"] for i in leading if "curve" in i.bases]
    for coarser, name in (("curve", "fine curve"), ("fine curve", "detail")):
        owners = {b.input for t in active if len(t) == 2 for b in t if b.name == coarser}
        bases += [i.bases[name] for i in leading if i in owners and name in i.bases]
    return sorted(bases, key=lambda basis: basis.input.register)


def _pair_evidence(
    bases: Sequence[Basis], rows: Rows, gradient: np.ndarray, information: np.ndarray
) -> list[tuple[float, Term]]:
    if len(bases) < 2:
        return []
    widths = np.array([basis.width for basis in bases])
    score, precision = np.zeros((2, widths.sum(), widths.sum()))
    for start in range(0, len(gradient), _ROWS_AT_ONCE):
        part = slice(start, start + _ROWS_AT_ONCE)
        some = part if isinstance(rows, slice) else rows[part]
        functions = np.vstack([basis.at(some) for basis in bases], dtype=np.float32)
        score += (functions * gradient[part].astype(np.float32)) @ functions.T
        squares = np.square(functions) * np.sqrt(information[part]).astype(np.float32)
        precision += squares @ squares.T
    starts, each = np.cumsum(widths) - widths, _evidence(score, precision)
    best = np.add.reduceat(np.add.reduceat(each, starts, axis=1), starts, axis=2).max(axis=0)
    return [
        (best[a, b], (bases[a], bases[b]))
        for a, b in zip(*np.nonzero(np.triu(best > _LEAST_EVIDENCE, 1)), strict=True)
        if bases[a].input is not bases[b].input and widths[a] * widths[b] <= _WIDEST_TERM
    ]


def _cell_evidence(
    leading: Sequence[Input], rows: Rows, gradient: np.ndarray, information: np.ndarray
) -> Iterable[tuple[float, Term]]:
    discrete = sorted([i for i in leading if i.is_discrete][:6], key=lambda i: i.register)
    entries = {i: i.entry[rows] for i in discrete}
    for size in (2, 3, 4):
        for some in combinations(discrete, size):
            shape = [i.size for i in some]
            if 4 < prod(shape) <= _WIDEST_TERM:
                cell = entries[some[0]]
                for other in some[1:]:
                    cell = cell * other.size + entries[other]
                each = _evidence(np.bincount(cell, gradient), np.bincount(cell, information))
                yield float(each.sum(axis=1).max()), tuple(i.cells for i in some)
