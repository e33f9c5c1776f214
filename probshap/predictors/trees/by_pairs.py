"""Solve the leaves' games for each pair of an explained row and a background row.

This suits very deep trees, where nearly every row has a pattern of its own, and it allows any
number of players on a path. An explained row descends with a list of background rows. Those that
go the other way at a split follow both branches, one with the split's player present and one with
it absent. The results for each background row are weighted afterwards, so posterior draws cost
almost nothing more.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from probshap.predictors.trees.leaf_games import (
    DIVIDENDS,
    FROM_BACKGROUND,
    FROM_ROW,
    INTERACTIONS,
    LeafGames,
    half_index,
    quantities_on_path,
)
from probshap.predictors.trees.simd import inner, kernel
from probshap.predictors.trees.traversal import goes_right, split_at

_BLOCK_ROWS, _BLOCK_CELLS = 4096, 2**21
_UNDECIDED = 0


class _Descent(NamedTuple):
    """Working memory.

    An entry of `stack` is a node, a span of `order` with the background rows that reach it, how
    many players were decided before it, and any further player with its source. `sources` says
    which row each player's cells come from, and `decided` lists those players in order.
    """

    stack: np.ndarray
    order: np.ndarray
    sources: np.ndarray
    decided: np.ndarray
    quantities: np.ndarray
    factors: np.ndarray


def add_by_pairs(
    games: LeafGames,
    roots: np.ndarray,
    depth: int,
    row: np.ndarray,
    background: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    report: Callable[[int], None],
) -> None:
    """Add one row's results to `out` (outputs, quantities, weightings).

    `report` is told how many background rows are done.
    """
    width, cells = min(depth, len(games.targets.of_players)), out.shape[0] * out.shape[1]
    # With one weighting, the kernel weights the background rows itself.
    pooled = weights.shape[1] == 1
    size = _BLOCK_ROWS if pooled else int(np.clip(_BLOCK_CELLS // cells, 1, _BLOCK_ROWS))
    terms = quantities_on_path(games.targets.kind, width)
    stack, sources = (
        np.empty((2 * depth + 3, 6), int64),
        np.zeros(len(games.targets.of_players), int64),
    )
    for start in range(0, len(weights), size):
        block = weights[start : start + size]
        order = np.arange(len(block), dtype=np.uint32)
        descent = _Descent(
            stack, order, sources, np.empty(width, int64), np.empty(terms, uint64), np.empty(terms)
        )
        results = np.zeros((1 if pooled else len(block), *out.shape[:2]))
        _descend(games, roots, row, background, start, block, descent, results)
        out += results[0, :, :, None] if pooled else np.tensordot(results, block, (0, 0))
        report(len(block))


@kernel
def _descend(
    games: LeafGames,
    roots: np.ndarray,
    row: np.ndarray,
    background: np.ndarray,
    first: int,
    weights: np.ndarray,
    descent: _Descent,
    results: np.ndarray,
) -> None:
    nodes, stack, order, sources = games.nodes, descent.stack, descent.order, descent.sources
    count = top = int64(0)
    for root in roots:
        top = _push(stack, top, root, int64(0), len(order), top, top, int64(_UNDECIDED))
        while top:
            top -= 1
            node, start, end = stack[top, 0], stack[top, 1], stack[top, 2]
            while count > stack[top, 3]:
                count -= 1
                sources[descent.decided[count]] = _UNDECIDED
            if stack[top, 5] != _UNDECIDED:
                descent.decided[count], sources[stack[top, 4]] = stack[top, 4], stack[top, 5]
                count += 1
            left = int64(nodes.records[node]["left"])
            if left == node:
                terms = _find_terms(games, descent, count)
                _add_leaf(games.leaf_values[node], descent, terms, start, end, weights, results)
                continue

            column, threshold, test = split_at(nodes, node)
            right, player = goes_right(nodes, threshold, test, row[column]), games.roles[column]
            source, middle = player if player < 0 else sources[player], end
            if source != FROM_ROW:  # Move the background rows that go the row's way to the front.
                cells, middle = background[column, first:], start
                for k in range(start, end):
                    other = order[uint64(k)]
                    order[uint64(k)], order[uint64(middle)] = order[uint64(middle)], other
                    middle += goes_right(nodes, threshold, test, cells[other]) == right
            same, opposite = left + right, left + 1 - right
            top = _push(stack, top, same, start, middle, count, player, int64(_UNDECIDED))
            if source == _UNDECIDED:
                top = _push(stack, top, same, middle, end, count, player, int64(FROM_ROW))
            decision = int64(FROM_BACKGROUND if source == _UNDECIDED else _UNDECIDED)
            top = _push(stack, top, opposite, middle, end, count, player, decision)
    for k in range(count):
        sources[descent.decided[k]] = _UNDECIDED


@inner
def _push(
    stack: np.ndarray,
    top: int,
    node: int,
    start: int,
    end: int,
    count: int,
    player: int,
    source: int,
) -> np.int64:
    """Add an entry unless its span is empty, and return the new height of the stack."""
    at = uint64(top)
    stack[at, 0], stack[at, 1], stack[at, 2] = node, start, end
    stack[at, 3], stack[at, 4], stack[at, 5] = count, player, source
    return int64(top + (end > start))


@inner
def _find_terms(games: LeafGames, descent: _Descent, count: int) -> int:
    """List the quantities and factors of the game of `count` decided players; return how many."""
    players, sources = descent.decided, descent.sources
    quantities, factors = descent.quantities, descent.factors
    if games.targets.kind == DIVIDENDS:
        quantities[0], factors[0], terms = 0, 1.0, 1
        for i in range(count):
            bit, absent = (
                uint64(games.targets.of_players[players[i]]),
                sources[players[i]] != FROM_ROW,
            )
            for k in range(terms):
                if absent:
                    quantities[terms + k], factors[terms + k] = quantities[k] | bit, -factors[k]
                else:
                    quantities[k] |= bit
            terms *= 1 + absent
        return terms
    p = 0
    for i in range(count):
        p += sources[players[i]] == FROM_ROW
    q, terms = count - p, count
    gain, loss = games.beta[p - 1, q], -games.beta[p, q - 1]
    for i in range(count):
        quantities[i] = games.targets.of_players[players[i]]
        factors[i] = gain if sources[players[i]] == FROM_ROW else loss
    for i in range(count if games.targets.kind == INTERACTIONS else 0):
        for j in range(i):
            present = int64(sources[players[i]] == FROM_ROW) + (sources[players[j]] == FROM_ROW)
            quantities[terms] = games.targets.of_pairs[players[i], players[j]]
            factors[terms] = half_index(games.beta, p, q, present)
            terms += 1
    return terms


@inner
def _add_leaf(
    values: np.ndarray,
    descent: _Descent,
    terms: int,
    start: int,
    end: int,
    weights: np.ndarray,
    results: np.ndarray,
) -> None:
    pooled, mass = weights.shape[1] == 1, 1.0
    if pooled:
        mass = 0.0
        for k in range(uint64(start), uint64(end)):
            mass += weights[descent.order[k], 0]
    for output in range(uint64(len(values))):
        value = values[output] * mass
        if value == 0:
            continue
        for k in range(uint64(start), uint64(start + 1 if pooled else end)):
            line = uint64(0 if pooled else descent.order[k])
            for term in range(uint64(terms)):
                results[line, output, descent.quantities[term]] += value * descent.factors[term]
