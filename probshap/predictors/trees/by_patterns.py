"""Solve the leaves' games for patterns of rows, in time that is linear in the rows.

At a split, a row's *pattern* is the set of players whose splits it failed on the way there, as a
mask, together with its direction at this split. Only patterns that occur are stored. For a split
with a leaf below it, the background's weights are added up by pattern, each pair of patterns is
solved once, and each explained row then looks up its results in that table.

Several weightings of the background, such as posterior draws, are the last axis of every array.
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
from probshap.predictors.trees.patterns import EXCLUDED, Patterns, child_mask, descend, kept_row
from probshap.predictors.trees.simd import count_word_bits, inner, kernel, lowest_bit

MOST_ROWS = 2**13
MOST_PLAYERS_ON_PATH = 62

# Tables are looked up once they hold this many lines, numbers, splits or entries.
_LINES, _NUMBERS, _SPLITS, _ENTRIES = 2**17, 2**24, 256, 2**14
_TOP, _VISITED, _LINE, _SPLIT, _ENTRY = range(5)


class _Search(NamedTuple):
    """A depth-first search of the splits, which can pause.

    `stack` holds (node, level, side of its parent). `players` lists those on the current path, in
    the order of their bits, and `widths` counts them at each level. `flags` has, for each level,
    what failing its split adds to the mask of an explained row and of a background row.
    """

    counters: np.ndarray
    stack: np.ndarray
    players: np.ndarray
    widths: np.ndarray
    flags: np.ndarray


class _Tables(NamedTuple):
    """Results by pattern that have not yet been added to the rows.

    An entry is (quantity, first line in `lines`, split), and `row_lines[split]` has each row's line
    from there on. The other arrays are working memory for one split.
    """

    most_lines: int
    lines: np.ndarray
    entries: np.ndarray
    row_lines: np.ndarray
    histogram: np.ndarray
    total: np.ndarray
    line_of: np.ndarray
    masks: np.ndarray
    compatible: np.ndarray


def add_by_patterns(
    games: LeafGames,
    roots: np.ndarray,
    depth: int,
    rows: np.ndarray,
    background: np.ndarray,
    weights: np.ndarray,
    out: np.ndarray,
    first: int,
    report: Callable[[int], None],
) -> None:
    """Add to `out` (outputs, quantities, rows, weightings), from weighting number `first` on.

    `rows` and `background` are (inputs, rows), and `weights` is (background rows, weightings).
    `report` is told how many splits are done.
    """
    count, weightings = rows.shape[1], weights.shape[1]
    width = min(depth, len(games.targets.of_players))
    explained, others = (Patterns.empty(cells, depth, width) for cells in (rows, background))
    stack = np.zeros((len(roots) + depth, 3), int64)
    stack[: len(roots), 0], stack[: len(roots), 1] = roots[::-1], 1
    counters, flags = np.array([len(roots), 0, 0, 0, 0]), np.zeros((depth + 1, 2), int64)
    search = _Search(counters, stack, np.zeros(depth + 1, int64), np.zeros(depth + 1, int64), flags)
    entries, patterns = (
        len(out) * quantities_on_path(games.targets.kind, width),
        others.occupied.shape[1],
    )
    most_lines = min(_LINES, _NUMBERS // weightings)
    tables = _Tables(
        most_lines=most_lines,
        lines=np.empty((most_lines + entries * min(count, 2 ** (width + 1)), weightings)),
        entries=np.empty((_ENTRIES + entries, 3), int64),
        row_lines=np.empty((_SPLITS, count), np.uint16),
        histogram=np.empty((patterns, weightings)),
        total=np.empty((1, weightings)),
        line_of=np.empty(explained.occupied.shape[1], int64),
        masks=np.empty((2, patterns), int64),
        compatible=np.empty(patterns + 1, int64),
    )
    by_quantity = out.reshape(-1, *out.shape[2:])
    while counters[_TOP]:
        counters[_VISITED:] = 0
        _tabulate(games, search, explained, others, weights, out.shape[1], tables)
        found = tables.entries[: counters[_ENTRY]]
        # A stable order makes each row's sums independent of where the search pauses.
        found = found[np.argsort(found[:, 0], kind="stable")]
        _look_up(found, tables.lines, tables.row_lines, by_quantity, first)
        report(int(counters[_VISITED]))


@kernel
def _tabulate(
    games: LeafGames,
    search: _Search,
    explained: Patterns,
    others: Patterns,
    weights: np.ndarray,
    quantities: int,
    tables: _Tables,
) -> None:
    """Continue the search until it ends or the tables are full."""
    counters, stack, flags, records = (
        search.counters,
        search.stack,
        search.flags,
        games.nodes.records,
    )
    while counters[_TOP] and counters[_LINE] < tables.most_lines:
        if counters[_SPLIT] == _SPLITS or counters[_ENTRY] >= _ENTRIES:
            return
        top = counters[_TOP] - 1
        node, level, side = stack[top, 0], stack[top, 1], stack[top, 2]
        column = descend(
            games.nodes,
            node,
            explained,
            level,
            side,
            flags[level - 1, 0],
            explained.masks[level, :0],
        )
        partners = explained.masks[level, : explained.counts[level]]
        descend(games.nodes, node, others, level, side, flags[level - 1, 1], partners)
        _enter(search, level, games.roles[column])
        left, children = int64(records[node]["left"]), 0
        for child in range(left, left + 2):
            if records[child]["left"] != child:
                stack[top + children, 0], stack[top + children, 1] = child, level + 1
                stack[top + children, 2] = child - left
                children += 1
        counters[_TOP] = top + children
        counters[_VISITED] += 1
        if children == 2:
            continue

        lines = _number_lines(explained, level, tables, counters[_SPLIT])
        _fill_histogram(others, level, weights, tables.histogram)
        for output in range(games.leaf_values.shape[1]):
            if games.leaf_values[left, output] == 0 and games.leaf_values[left + 1, output] == 0:
                continue
            start = counters[_LINE]
            _reserve(games, search, search.widths[level], output * quantities, lines, tables)
            for leaf in range(2):
                value = games.leaf_values[left + leaf, output]
                if value != 0:
                    _solve(
                        games,
                        search,
                        explained,
                        others,
                        level,
                        int64(leaf),
                        value,
                        start,
                        lines,
                        tables,
                    )
        counters[_SPLIT] += 1


@inner
def _enter(search: _Search, level: int, role: int) -> None:
    """Add a split's player to the path, unless it is there already."""
    width = search.widths[level - 1]
    search.widths[level] = width
    if role < 0:
        search.flags[level, 0] = EXCLUDED if role == FROM_ROW else 0
        search.flags[level, 1] = EXCLUDED if role == FROM_BACKGROUND else 0
        return
    search.players[width], bit = role, 0
    while search.players[bit] != role:
        bit += 1
    search.widths[level] += bit == width
    search.flags[level, 0] = search.flags[level, 1] = 1 << bit


@inner
def _number_lines(explained: Patterns, level: int, tables: _Tables, split: int) -> int:
    """Give each pattern of the explained rows a line, and return how many there are."""
    lines = 0
    for pattern in range(2 * explained.counts[level]):
        tables.line_of[pattern] = lines
        lines += explained.occupied[level, pattern]
    for row in range(uint64(explained.index.shape[1])):
        tables.row_lines[uint64(split), row] = tables.line_of[explained.index[uint64(level), row]]
    return lines


@inner
def _fill_histogram(
    others: Patterns, level: int, weights: np.ndarray, histogram: np.ndarray
) -> None:
    _clear(histogram, int64(0), 2 * others.counts[level])
    index, size = others.index[level], uint64(others.sizes[level])
    if weights.shape[1] == 1:
        for k in range(size):
            histogram[index[k], 0] += weights[kept_row(others, level, k), 0]
        return
    for k in range(size):
        _add(histogram, int64(index[k]), 1.0, weights, int64(kept_row(others, level, k)))


@inner
def _reserve(
    games: LeafGames, search: _Search, width: int, offset: int, lines: int, tables: _Tables
) -> None:
    """Make an entry with `lines` zeros for each quantity on the path.

    The order is that of the players and then the pairs, or for dividends that of the masks.
    """
    counters, players, entries = search.counters, search.players, tables.entries
    first = end = counters[_ENTRY]
    if games.targets.kind == DIVIDENDS:
        entries[first, 0] = 0
        for bit in range(width):
            for mask in range(1 << bit):
                entries[first + (1 << bit) + mask, 0] = (
                    entries[first + mask, 0] | games.targets.of_players[players[bit]]
                )
        end += 1 << width
    else:
        for i in range(width):
            entries[end, 0] = games.targets.of_players[players[i]]
            end += 1
        for i in range(width if games.targets.kind == INTERACTIONS else 0):
            for j in range(i):
                entries[end, 0] = games.targets.of_pairs[players[i], players[j]]
                end += 1
    _clear(tables.lines, counters[_LINE], (end - first) * lines)
    for entry in range(first, end):
        entries[entry, 0] += offset
        entries[entry, 1], entries[entry, 2] = counters[_LINE], counters[_SPLIT]
        counters[_LINE] += lines
    counters[_ENTRY] = end


@inner
def _solve(
    games: LeafGames,
    search: _Search,
    explained: Patterns,
    others: Patterns,
    level: int,
    side: int,
    value: float,
    start: int,
    lines: int,
    tables: _Tables,
) -> None:
    """Add one leaf's results to the entries that begin at line `start`."""
    masks, compatible, count = tables.masks, tables.compatible, 0
    table, histogram, total, beta = tables.lines, tables.histogram, tables.total, games.beta
    for pattern in range(2 * others.counts[level]):
        mask = child_mask(others, level, pattern, side, search.flags[level, 1])
        masks[0, count], masks[1, count] = mask, pattern
        count += others.occupied[level, pattern] & (mask != EXCLUDED)

    for pattern in range(2 * explained.counts[level]):
        absent = child_mask(explained, level, pattern, side, search.flags[level, 0])
        if absent == EXCLUDED or not explained.occupied[level, pattern]:
            continue
        line, q, matches = start + tables.line_of[pattern], count_word_bits(absent), uint64(0)
        for k in range(uint64(count)):
            compatible[matches] = k
            matches += uint64(masks[0, k] & absent == 0)
        _clear(total, int64(0), int64(1))
        for match in range(matches):
            k = uint64(compatible[match])
            present, weight = masks[0, k], masks[1, k]
            if games.targets.kind == DIVIDENDS:
                subset = absent
                for _ in range(1 << q):
                    signed = -value if count_word_bits(subset) & 1 else value
                    _add(table, line + (present | subset) * lines, signed, histogram, weight)
                    subset = (subset - 1) & absent
                continue
            p = count_word_bits(present)
            _add_to_players(table, line, lines, present, value * beta[p - 1, q], histogram, weight)
            _add(total, int64(0), -value * beta[p, q - 1], histogram, weight)
            larger = present | absent if games.targets.kind == INTERACTIONS else 0
            while larger:  # Each player is paired with those before it, in two sets.
                i = int64(lowest_bit(larger))
                pairs = line + (search.widths[level] + i * (i - 1) // 2) * lines
                for partners, known in (
                    (absent, present >> i & 1),
                    (present, (present >> i & 1) + 1),
                ):
                    half = value * half_index(beta, p, q, known)
                    earlier = partners & ((1 << i) - 1)
                    _add_to_players(table, pairs, lines, earlier, half, histogram, weight)
                larger &= larger - 1
        if games.targets.kind != DIVIDENDS:
            _add_to_players(table, line, lines, absent, 1.0, total, int64(0))


@inner
def _add_to_players(
    table: np.ndarray,
    line: int,
    stride: int,
    players: int,
    factor: float,
    source: np.ndarray,
    source_line: int,
) -> None:
    while players:
        _add(table, line + int64(lowest_bit(players)) * stride, factor, source, source_line)
        players &= players - 1


@inner
def _add(
    target: np.ndarray, line: int, factor: float, source: np.ndarray, source_line: int
) -> None:
    for k in range(uint64(target.shape[1])):
        target[uint64(line), k] += factor * source[uint64(source_line), k]


@inner
def _clear(array: np.ndarray, first: int, count: int) -> None:
    for line in range(uint64(first), uint64(first + count)):
        for k in range(uint64(array.shape[1])):
            array[line, k] = 0.0


@kernel
def _look_up(
    entries: np.ndarray, lines: np.ndarray, row_lines: np.ndarray, out: np.ndarray, first: int
) -> None:
    """Add each row's line of each entry to `out`, for four entries of a quantity at a time."""
    entry, weightings, offset = 0, uint64(lines.shape[1]), uint64(first)
    while entry < len(entries):
        quantity = uint64(entries[entry, 0])
        four = entry + 3 < len(entries) and entries[entry + 3, 0] == entries[entry, 0]
        step = 1 if four else 0
        a, b = entries[entry], entries[entry + step]
        c, d = entries[entry + 2 * step], entries[entry + 3 * step]
        start_a, start_b, start_c, start_d = uint64(a[1]), uint64(b[1]), uint64(c[1]), uint64(d[1])
        of_a, of_b, of_c, of_d = row_lines[a[2]], row_lines[b[2]], row_lines[c[2]], row_lines[d[2]]
        for row in range(uint64(row_lines.shape[1])):
            i, j = start_a + of_a[row], start_b + of_b[row]
            m, n = start_c + of_c[row], start_d + of_d[row]
            if not four:
                for k in range(weightings):
                    out[quantity, row, offset + k] += lines[i, k]
            elif weightings == 1:
                old = out[quantity, row, offset]
                out[quantity, row, offset] = (
                    old + lines[i, 0] + lines[j, 0] + lines[m, 0] + lines[n, 0]
                )
            else:
                for k in range(weightings):
                    old = out[quantity, row, offset + k]
                    new = old + lines[i, k] + lines[j, k] + lines[m, k] + lines[n, k]
                    out[quantity, row, offset + k] = new
        entry += 4 if four else 1
