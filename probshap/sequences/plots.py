"""Plots with the steps of a sequence along an axis."""

from collections.abc import Callable, Hashable, Sequence
from typing import Any

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.cm import ScalarMappable
from matplotlib.collections import QuadMesh
from matplotlib.colors import Colormap, Normalize, to_rgba
from matplotlib.ticker import MaxNLocator

from probshap.common.checks import require_choice, shown
from probshap.plots import Plots, across_rows, overview, plot_data, style
from probshap.plots import row as one_row
from probshap.results import Explanation, comparison, tables, words
from probshap.results.averages import means_by_group
from probshap.results.intervals import PosteriorValues
from probshap.results.sampling import PerRow, Sampling, per_row, read_sampling
from probshap.sequences.explanation import SequenceExplanation

_MAX_NUMBERED_STEPS = 30


class SequencePlots(Plots):
    """`result.plot` for sequences. `sequence` is a label; other arguments are as in `Plots`.

    Values by feature have no steps, so they have the plots of a table.
    """

    _subject: SequenceExplanation

    def force(self, row: Hashable = None, step: int | None = None, **options: Any) -> Axes:
        """One `step` of the sequence `row`, with its values as forces on its prediction.

        By default it shows the last step of running values, and otherwise the whole sequence.
        """
        return self._of_row(one_row.force, row, step, options)

    def waterfall(self, row: Hashable = None, step: int | None = None, **options: Any) -> Axes:
        """As `force`, with the values one below another."""
        return self._of_row(one_row.waterfall, row, step, options)

    def forest(self, row: Hashable = None, step: int | None = None, **options: Any) -> Axes:
        """As `force`, with each value and its interval."""
        return self._of_row(one_row.forest, row, step, options)

    def stacked_force(self, sequence: Hashable = None, **options: Any) -> Axes:
        """Along one sequence, each step's values stacked above and below its base value."""
        if self._subject.by == "feature" and sequence is None:
            return across_rows.stacked_force(self._subject, **options)
        steps = self._subject.sequence(sequence).by_step
        ax = across_rows.stacked_force(steps, order="given", **options)
        _step_axis(ax, _positions(steps), 0.5)
        return _retitled(ax, _title(steps))

    def lines(
        self,
        sequence: Hashable = None,
        *,
        output: Hashable = None,
        max_features: int = 7,
        prob: float = 0.95,
        ax: Axes | None = None,
    ) -> Axes:
        """Each feature's value over the steps of one sequence, with a band for its interval."""
        steps = self._subject.sequence(sequence).by_step.for_output(output)
        return _lines(steps, read_sampling(steps), False, "Contribution", max_features, prob, ax)

    def step_means(
        self,
        *,
        signed: bool = False,
        output: Hashable = None,
        max_features: int = 7,
        prob: float = 0.95,
        weights: PerRow | None = None,
        clusters: PerRow | None = None,
        population: bool = True,
        ax: Axes | None = None,
    ) -> Axes:
        """By step, each feature's mean absolute value over sequences, or if `signed` its mean."""
        steps = self._subject.by_step.for_output(output)
        name = f"Mean{'' if signed else ' absolute'} contribution"
        options = self._by_step(weights=weights, clusters=clusters, population=population)
        return _lines(
            steps, read_sampling(steps, **options), not signed, name, max_features, prob, ax
        )

    def bar(self, **options: Any) -> Axes:
        """Each feature's mean absolute value, or with `signed` its mean. By step, `step_means`."""
        result = self._subject
        if result.by == "step":
            return self.step_means(**options)
        if result.by == "feature":
            return overview.bar(result, **options)
        return overview.bar(result.by_step, **self._by_step(**options))

    def _by_step(self, **options: Any) -> dict[str, Any]:
        """Repeat the options that have a value per sequence, so that they have one per step."""
        result = self._subject
        if result.by != "running":
            rows = result.step_rows()[0]
            for name in ("by", "weights", "clusters"):
                if options.get(name) is not None:
                    cells = per_row(result, options[name], name).iloc[rows]
                    options[name] = cells.set_axis(result.by_step.table.index)
        return options

    def heatmap(self, sequence: Hashable = None, *, rank: bool = False, **options: Any) -> Axes:
        """Features by steps, coloured by value, or by `rank` of size within the step.

        Without `sequence` it shows means over all sequences, and ranks mean absolute values.
        """
        result = self._subject if sequence is None else self._subject.sequence(sequence)
        if result.by == "feature" and not rank:
            return across_rows.heatmap(result, **options)
        return _heatmap(result.by_step, rank, **options)

    def beeswarm(
        self,
        *,
        color: str = "value",
        output: Hashable = None,
        max_features: int = 15,
        max_rows: int = 2000,
        prob: float = 0.95,
        ax: Axes | None = None,
    ) -> Axes:
        """A dot for each step and feature, whose `color` is the feature's "value" or the "step"."""
        require_choice("color", color, ["value", "step"])
        result = self._subject
        steps = result if result.by == "feature" and color == "value" else result.by_step
        if color == "value" and result.by != "step":
            sizes = {"max_features": max_features, "max_rows": max_rows}
            return overview.beeswarm(steps, output=output, prob=prob, ax=ax, **sizes)
        return _swarm_by_step(steps.for_output(output), max_features, max_rows, prob, ax)

    def _of_row(
        self,
        plot: Callable[..., Axes],
        sequence: Hashable,
        step: int | None,
        options: dict[str, Any],
    ) -> Axes:
        running = self._subject.by == "running"
        if running and step is None and isinstance(sequence, tuple) and len(sequence) == 2:
            sequence, step = sequence
        one = self._subject.sequence(sequence)
        if step is None and not running:
            return plot(one, **options)
        positions = _positions(one.by_step).tolist()
        step = positions[-1] if step is None or step == -1 else step
        if step not in positions:
            raise ValueError(
                f"`step` cannot be {shown(step)}. Name one from {positions[0]} to "
                f"{positions[-1]}, or -1 for the last."
            )
        row = one.by_step.take(positions.index(step))
        return _retitled(plot(row, **options), f"{_title(row)}, step {step}")


def _heatmap(
    steps: Explanation,
    rank: bool,
    *,
    output: Hashable = None,
    max_features: int = 15,
    prob: float = 0.95,
    ax: Axes | None = None,
) -> Axes:
    steps = steps.for_output(output)
    sampling = read_sampling(steps)
    covers = style.covers(steps, prob, "Dots mark zero inside", sampling)
    positions, values = _by_position(steps, sampling, absolute=rank)
    order, names = plot_data.most_important(steps, max_features), plot_data.names(steps)
    ax = style.lanes(ax, [names[j] for j in order], lane=0.36, zero=False)
    ax.grid(False)
    if rank:
        ranks = comparison.rank(values.mean).astype(int)
        _rank_mesh(ax, ranks[:, order], len(names))
        covers = "Rank 1 is the largest value in its step, whatever its sign."
    else:
        _value_mesh(ax, values[order], prob, style.contribution(steps, width=28))
    _step_axis(ax, positions, 0)
    cut = plot_data.left_out(len(order), len(names))
    title = _title(steps, "Ranks by step" if rank else "Heatmap")
    return style.finish(ax, title, "Step", _averaging_note(steps), covers, cut)


def _lines(
    steps: Explanation,
    sampling: Sampling,
    absolute: bool,
    name: str,
    max_features: int,
    prob: float,
    ax: Axes | None,
) -> Axes:
    covers, names = style.covers(steps, prob, "Bands are", sampling), plot_data.names(steps)
    positions, values = _by_position(steps, sampling, absolute)
    order, (lower, upper) = plot_data.most_important(steps, max_features), values.bounds(prob)
    ax, keys = style.axes(ax, 4.0), []
    marker = "o" if len(positions) <= _MAX_NUMBERED_STEPS else None
    for j, color in zip(order, overview.palette(len(order)), strict=True):
        keys += ax.plot(positions, values.mean[:, j], color=color, marker=marker, markersize=4)
        if values.has_interval:
            low, high = lower[:, j], upper[:, j]
            ax.fill_between(positions, low, high, color=color, alpha=0.25, linewidth=0)
            # A step whose neighbours have no interval would get a band of no width.
            lone = np.convolve(np.isfinite(low), [1, 0, 1])[1:-1] == 0
            ax.vlines(positions[lone], low[lone], high[lone], color=color, alpha=0.25, linewidth=8)
    ax.axhline(0, color=style.MUTED, linewidth=0.8, zorder=1)
    ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True, min_n_ticks=1))
    ax.set_ylabel(style.contribution(steps, name, width=34))
    style.legend(ax, keys, [names[j] for j in order])
    cut = plot_data.left_out(len(order), len(names))
    return style.finish(
        ax, _title(steps, f"{name} by step"), "Step", _averaging_note(steps), covers, cut
    )


def _value_mesh(ax: Axes, values: PosteriorValues, prob: float, label: str) -> None:
    limit = np.abs(values.mean).max() or 1.0
    mesh = _mesh(ax, values.mean, style.DIVERGING, Normalize(-limit, limit))
    size = np.clip(300 / len(values.mean), 1.2, 8)
    x, y = np.nonzero(plot_data.unsure(values, prob, limit))
    ax.scatter(x, y, size, style.INK, linewidths=0)
    style.colorbar(ax, mesh, label)


def _rank_mesh(ax: Axes, ranks: np.ndarray, count: int) -> None:
    colors = colormaps["Blues_r"].resampled(count)
    mesh = _mesh(ax, ranks, colors, Normalize(0.5, count + 0.5))
    if len(ranks) <= _MAX_NUMBERED_STEPS:
        for (x, y), rank in np.ndenumerate(ranks):
            ink = "white" if rank <= (count + 1) / 2.2 else style.INK
            ax.text(x, y, str(rank), color=ink, ha="center", va="center", fontsize="small")
    _integer_colorbar(ax, mesh, "Rank").invert_yaxis()


def _integer_colorbar(ax: Axes, mappable: ScalarMappable, label: str) -> Axes:
    """A colour bar for whole numbers."""
    bar = style.colorbar(ax, mappable, label)
    bar.set_ticks(MaxNLocator(6, integer=True, min_n_ticks=1))
    return bar.ax


def _mesh(ax: Axes, cells: np.ndarray, colors: Colormap, scale: Normalize) -> QuadMesh:
    """`cells` is steps by lanes."""
    x, y = (np.arange(size + 1) - 0.5 for size in cells.shape)
    ax.hlines(y, x[0], x[-1], color="white", linewidth=1.5)
    ax.set_xlim(x[0], x[-1])
    return ax.pcolormesh(x, y, cells.T, cmap=colors, norm=scale, rasterized=True)


def _swarm_by_step(
    steps: Explanation, max_features: int, max_rows: int, prob: float, ax: Axes | None
) -> Axes:
    covers = style.covers(steps, prob, "Hollow dots have zero inside their")
    some, sampled = plot_data.sample(steps, max_rows)
    positions, cells = _positions(some), tables.cells(some)
    lanes: list[tuple[PosteriorValues, Any]]
    if steps.settings["by"] == "step":
        names = [f"step {t}" for t in range(positions.max() + 1)]
        sizes = np.bincount(positions, np.abs(cells.mean[:, 0])) / np.bincount(positions).clip(1)
        order = np.sort(plot_data.largest(sizes, max_features))
        order = order[np.isin(order, positions)]
        lanes = [(cells[0][positions == t], to_rgba(style.NEGATIVE)) for t in order]
    else:
        names, order = plot_data.names(steps), plot_data.most_important(steps, max_features)
        scale = ScalarMappable(Normalize(0, max(positions.max(), 1)), style.SEQUENTIAL)
        lanes = [(cells[j], scale.to_rgba(positions)) for j in order]
    ax = style.lanes(ax, [names[j] for j in order], lane=0.45)
    for lane, (values, colors) in enumerate(lanes):
        overview.swarm(ax, lane, values, colors, np.ptp(cells.mean), prob)
    if steps.settings["by"] != "step":
        _integer_colorbar(ax, scale, "Step")
    cut = plot_data.left_out(len(order), len(names))
    return style.finish(ax, _title(steps), style.contribution(steps), covers, sampled, cut)


def _by_position(
    steps: Explanation, sampling: Sampling, absolute: bool
) -> tuple[np.ndarray, PosteriorValues]:
    """The steps that occur, and for each the mean values of the sequences that reach it."""
    positions, groups = np.unique(_positions(steps), return_inverse=True)
    return positions, means_by_group(tables.cells(steps), groups, sampling, absolute)


def _positions(steps: Explanation) -> np.ndarray:
    return steps.table.index.get_level_values("step").to_numpy()


def _sequences(steps: Explanation) -> Sequence[Hashable]:
    return steps.table.index.get_level_values("sequence").unique().tolist()


def _title(steps: Explanation, topic: str = "") -> str:
    first, *others = _sequences(steps)
    title = style.heading(steps, topic) if topic else words.title(steps)
    return title if others else f"{title}, sequence {words.label(first)}"


def _retitled(ax: Axes, title: str) -> Axes:
    ax.title.set_text(style.plain(title, width=56))
    return ax


def _averaging_note(steps: Explanation) -> str:
    count = len(_sequences(steps))
    return f"Means over those of {count:,} sequences that reach each step." if count > 1 else ""


def _step_axis(ax: Axes, positions: np.ndarray, shift: float) -> None:
    """Label columns that stand at 0, 1, 2 and so on, plus `shift`."""
    locator = MaxNLocator(12, steps=[1, 2, 5, 10], integer=True)
    candidates = locator.tick_values(0, len(positions))
    ticks = np.intersect1d(range(len(positions)), candidates).astype(int)
    ax.set_xticks(ticks + shift, map(str, positions[ticks]))
    ax.set_xlabel("Step")
