"""A matrix of estimates as coloured cells, which show their numbers where there is room."""

from collections.abc import Hashable, Sequence
from dataclasses import dataclass

import numpy as np
from matplotlib.axes import Axes

from probshap.plots import style
from probshap.results.intervals import PosteriorValues

_LETTER = 0.062
"""The width of a digit in a cell, in inches."""
_MOST_INCHES = 10
_SMALLEST_CELL = 0.2


@dataclass(frozen=True)
class Matrix:
    """Entries at the places (`y`, `x`) of a grid with these labels. Other places stay empty.

    `signed` is False for mean absolute values. If the figures fit, the first `plain_columns` show
    those alone, and do not affect the colour scale.
    """

    values: PosteriorValues
    y: np.ndarray
    x: np.ndarray
    lines: Sequence[Hashable]
    columns: Sequence[Hashable]
    signed: bool
    plain_columns: int = 0

    def draw(self, ax: Axes | None, prob: float, label: str) -> tuple[Axes, str]:
        """Draw it with `label` on the colour bar. Also return the caption's words for intervals."""
        size = np.abs(self.values.mean).max()
        texts = [t.replace("  ", "\n") for t in style.figures(self.values, prob, size, self.signed)]
        cell = _LETTER * style.letters(texts) + 0.1
        with_figures = cell * len(self.columns) <= min(_MOST_INCHES, style.room(ax))
        ax = self._axes(ax, cell if with_figures else _SMALLEST_CELL, with_figures)

        coloured = self.x >= (self.plain_columns if with_figures else 0)
        grid = np.full((len(self.lines), len(self.columns)), np.nan)
        grid[self.y[coloured], self.x[coloured]] = self.values.mean[coloured]
        scale = style.color_scale(self.values.mean[coloured], self.signed)
        edges = (np.arange(count + 1) - 0.5 for count in grid.shape[::-1])
        mesh = ax.pcolormesh(*edges, grid, cmap=scale.cmap, clim=scale.get_clim(), ec="white", lw=1)
        style.colorbar(ax, mesh, label)
        faces = np.where(coloured[:, None], scale.to_rgba(self.values.mean), 1.0)
        inks = np.array([style.ink_on(face) for face in faces])
        if not with_figures:
            lower, upper = self.values.bounds(prob)
            unsure = (lower <= 0) & (upper >= 0) & (upper - lower > 1e-10 * size)
            ax.scatter(self.x[unsure], self.y[unsure], 5, list(inks[unsure]), linewidths=0)
            return ax, "Dots mark zero inside"
        for y, x, text, ink in zip(self.y, self.x, texts, inks, strict=True):
            ax.text(x, y, text, color=ink, ha="center", va="center", fontsize=7.5, in_layout=False)
        return ax, "Brackets are"

    def _axes(self, ax: Axes | None, cell: float, with_figures: bool) -> Axes:
        """Axes with both sets of labels, sized so that a cell is at least `cell` inches wide."""
        height = 0.42 if with_figures else max(min(5 / len(self.lines), 0.42), _SMALLEST_CELL)
        lines = [style.plain(name, 32, 2 if height > 0.35 else 1) for name in self.lines]
        width = max(cell * len(self.columns), 4.2)
        pitch = width / len(self.columns)
        columns = [style.plain(name, max(int(pitch / 0.09), 4), 3) for name in self.columns]
        level = all("…" not in text and (pitch > 1.3 or "\n" not in text) for text in columns)
        if not level:
            columns = [style.plain(name, 28, 2 if pitch > 0.6 else 1) for name in self.columns]
        below = 0.3 if level else 0.06 * style.letters(columns)
        ax = style.axes(
            ax,
            1.9 + below + height * max(len(lines), 4),
            max(1.6 + 0.08 * style.letters(lines) + width, style.WIDTH),
        )
        ax.set_yticks(range(len(lines)), lines, linespacing=1.0)
        ax.set_xticks(range(len(columns)), columns, linespacing=1.0)
        if not level:
            angle, anchor = (45, "top") if pitch > 0.25 else (90, "center")
            for text in ax.get_xticklabels():
                text.set(rotation=angle, va=anchor, ha="right", rotation_mode="anchor")
        ax.set(xlim=(-0.5, len(columns) - 0.5), ylim=(len(lines) - 0.5, -0.5))
        ax.tick_params(length=0)
        ax.spines[:].set_visible(False)
        return ax
