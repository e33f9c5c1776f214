"""Tables of results by pattern: solve a split's leaves, and add the results to the rows."""

from typing import NamedTuple

import numpy as np
from numpy import int64, uint64

from probshap.predictors.trees.leaf_games import (
    DIVIDENDS,
    INTERACTIONS,
    LeafGames,
    half_index,
)
from probshap.predictors.trees.patterns import EXCLUDED, Path, Patterns, child_mask, kept_row
from probshap.predictors.trees.simd import count_word_bits, inner, kernel, lowest_bit

# The tables are full once they hold this many lines, numbers, splits or entries.
_MOST_LINES, _MOST_NUMBERS, _MOST_SPLITS, _MOST_ENTRIES = 2**17, 2**24, 256, 2**14
_LINE, _SPLIT, _ENTRY = range(3)


class Tables(NamedTuple):
    """Results by pattern that have not yet been added to the rows.

    An entry is (quantity, first line in `lines`, split), and `row_lines[split]` has each row's line
    from there on. `used` counts the lines, splits and entries, and `limits` says when the tables
    are full. The other arrays are working memory for one split.
    """

    used: np.ndarray
    limits: np.ndarray
    lines: np.ndarray
    entries: np.ndarray
    row_lines: np.ndarray
    histogram: np.ndarray
    total: np.ndarray
    line_of: np.ndarray
    masks: np.ndarray
    compatible: np.ndarray

    @classmethod
    def empty(cls, path: Path, entries: int, weightings: int) -> "Tables":
        """With space beyond the limits for one more split, which has up to `entries` entries."""
        rows, patterns = path.explained.cells.shape[1], path.explained.occupied.shape[1]
        background_patterns = path.background.occupied.shape[1]
        lines = min(_MOST_LINES, _MOST_NUMBERS // weightings)
        return cls(
            used=np.zeros(3, int64),
            limits=np.array([lines, _MOST_SPLITS, _MOST_ENTRIES]),
            lines=np.empty((lines + entries * min(rows, patterns), weightings)),
            entries=np.empty((_MOST_ENTRIES + entries, 3), int64),
            row_lines=np.empty((_MOST_SPLITS, rows), np.uint16),
            histogram=np.empty((background_patterns, weightings)),
            total=np.empty((1, weightings)),
            line_of=np.empty(patterns, int64),
            masks=np.empty((2, background_patterns), int64),
            compatible=np.empty(background_patterns, int64),
        )

    def move_to(self, out: np.ndarray, first: int) -> None:
        """Add the results to `out` (quantities, rows, weightings), and empty the tables."""
        entries = self.entries[: self.used[_ENTRY]]
        # A stable order makes each row's sums independent of when the tables are emptied.
        entries = entries[np.argsort(entries[:, 0], kind="stable")]
        _look_up(entries, self.lines, self.row_lines, out, first)
        self.used[:] = 0


@inner
def are_full(tables: Tables) -> bool:
    used, limits = tables.used, tables.limits
    return (used[0] >= limits[0]) | (used[1] >= limits[1]) | (used[2] >= limits[2])


@inner
def add_leaves(
    tables: Tables,
    games: LeafGames,
    path: Path,
    level: int,
    left: int,
    weights: np.ndarray,
    quantities: int,
) -> None:
    """Add the results of the leaves among the children of the path's last split."""
    lines = _number_lines(path.explained, level, tables, tables.used[_SPLIT])
    _fill_histogram(path.background, level, weights, tables.histogram)
    for output in range(games.leaf_values.shape[1]):
        if games.leaf_values[left, output] == 0 and games.leaf_values[left + 1, output] == 0:
            continue
        start = tables.used[_LINE]
        _reserve(games, path, path.widths[level], output * quantities, lines, tables)
        for side in range(2):
            value = games.leaf_values[left + side, output]
            if value != 0:
                _solve(games, path, level, side, value, start, lines, tables)
    tables.used[_SPLIT] += 1


@inner
def _number_lines(explained: Patterns, level: int, tables: Tables, split: int) -> int:
    """Give each pattern of the explained rows a line, and return how many there are."""
    lines = 0
    for pattern in range(2 * explained.counts[level]):
        tables.line_of[pattern] = lines
        lines += explained.occupied[level, pattern]
    for row in range(uint64(explained.of_rows.shape[1])):
        tables.row_lines[uint64(split), row] = tables.line_of[explained.of_rows[uint64(level), row]]
    return lines


@inner
def _fill_histogram(
    others: Patterns, level: int, weights: np.ndarray, histogram: np.ndarray
) -> None:
    _clear(histogram, int64(0), 2 * others.counts[level])
    of_rows, size = others.of_rows[level], uint64(others.sizes[level])
    if weights.shape[1] == 1:
        for k in range(size):
            histogram[of_rows[k], 0] += weights[kept_row(others, level, k), 0]
        return
    for k in range(size):
        _add(histogram, int64(of_rows[k]), 1.0, weights, int64(kept_row(others, level, k)))


@inner
def _reserve(
    games: LeafGames, path: Path, width: int, offset: int, lines: int, tables: Tables
) -> None:
    """Make an entry with `lines` zeros for each quantity on the path.

    The order is that of the players and then the pairs, or for dividends that of the masks.
    """
    used, players, entries = tables.used, path.players, tables.entries
    first = end = used[_ENTRY]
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
    _clear(tables.lines, used[_LINE], (end - first) * lines)
    for entry in range(first, end):
        entries[entry, 0] += offset
        entries[entry, 1], entries[entry, 2] = used[_LINE], used[_SPLIT]
        used[_LINE] += lines
    used[_ENTRY] = end


@inner
def _solve(
    games: LeafGames,
    path: Path,
    level: int,
    side: int,
    value: float,
    start: int,
    lines: int,
    tables: Tables,
) -> None:
    """Add one leaf's results to the entries that begin at line `start`."""
    explained, others, kind = path.explained, path.background, games.targets.kind
    masks, compatible, count = tables.masks, tables.compatible, 0
    table, histogram, total, beta = tables.lines, tables.histogram, tables.total, games.beta
    for pattern in range(2 * others.counts[level]):
        mask = child_mask(others, level, pattern, side, path.flags[level, 1])
        masks[0, count], masks[1, count] = mask, pattern
        count += others.occupied[level, pattern] & (mask != EXCLUDED)

    for pattern in range(2 * explained.counts[level]):
        absent = child_mask(explained, level, pattern, side, path.flags[level, 0])
        if absent == EXCLUDED or not explained.occupied[level, pattern]:
            continue
        line, q, matches = start + tables.line_of[pattern], count_word_bits(absent), uint64(0)
        for k in range(uint64(count)):
            compatible[matches] = k
            matches += uint64(masks[0, k] & absent == 0)
        _clear(total, int64(0), int64(1))
        for match in range(matches):
            other = uint64(compatible[match])
            present, weight = masks[0, other], masks[1, other]
            if kind == DIVIDENDS:
                subset = absent
                for _ in range(1 << q):
                    signed = -value if count_word_bits(subset) & 1 else value
                    _add(table, line + (present | subset) * lines, signed, histogram, weight)
                    subset = (subset - 1) & absent
                continue
            p = count_word_bits(present)
            _add_to_players(table, line, lines, present, value * beta[p - 1, q], histogram, weight)
            _add(total, int64(0), -value * beta[p, q - 1], histogram, weight)
            remaining = present | absent if kind == INTERACTIONS else 0
            while remaining:  # Pair each player with the absent and the present ones before it.
                i = int64(lowest_bit(remaining))
                pairs, earlier = (
                    line + (path.widths[level] + i * (i - 1) // 2) * lines,
                    (1 << i) - 1,
                )
                for j, partners in enumerate((absent & earlier, present & earlier)):
                    half = value * half_index(beta, p, q, (present >> i & 1) + j)
                    _add_to_players(table, pairs, lines, partners, half, histogram, weight)
                remaining &= remaining - 1
        if kind != DIVIDENDS:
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
