"""Plots of parts through mediators, of interactions and of counterfactuals."""

import numpy as np
import pandas as pd
import pytest
from matplotlib.text import Text

from probshap.plots import style
from tests.plots.test_plots import caption, intervals, labels
from tests.results import samples
from tests.results.samples import CLASSES, LONG, MATH


def chain(width=4, name="x{}", **options):
    names = [name.format(j) for j in range(width)]
    table = pd.DataFrame(np.random.default_rng(0).normal(size=(30, width)), columns=names)
    return samples.detailed(table, {n: [n] for n in names[1:3]}, error=0.0, **options)


def colours(ax):
    return ax.collections[0].get_array().filled(np.nan)


def test_the_matrix_of_mediators_has_the_parts_of_the_features_that_have_any():
    result = chain()
    ax = result.plot.through(row=2)
    order = [int(label[1]) for label in labels(ax)]
    assert sorted(order) == [0, 1]
    parts = np.array([part.values[2, order] for part in result.through.values()])
    np.testing.assert_allclose(colours(ax)[:, 1:], parts.T)
    assert "keeps its noise" in caption(ax)
    assert "The other features have no such parts" in caption(ax)


def test_the_graph_shows_parts_on_the_mediators_ancestors_alone():
    result = chain()
    ax = result.plot.graph(through="x2", population=False)
    texts = dict(text.get_text().partition("\n")[::2] for text in ax.findobj(Text))
    sizes = result.through["x2"].importance(population=False)
    for name in ("x0", "x1"):
        mean, lower, upper = (float(part.strip("[],")) for part in texts[name].split())
        assert lower < mean < upper
        assert abs(mean - sizes.loc[name, "mean"]) < (upper - lower) / 10
    assert texts["x2"] == texts["x3"] == ""
    assert len(ax.findobj(lambda artist: artist.get_gid() == "mediator")) == 1
    with pytest.raises(ValueError, match=r"`through`.*'x2'"):
        result.plot.graph(through="x3")


@pytest.mark.parametrize("diagonal", [False, True])
def test_the_heatmap_has_each_pair_once_under_its_labels(diagonal):
    found = chain(outputs=CLASSES).interactions
    ax = found.plot.heatmap(5, diagonal=diagonal, output="high")
    lines, columns = (
        [int(t.get_text()[1]) for t in a.get_ticklabels()] for a in (ax.yaxis, ax.xaxis)
    )
    expected = found.values[5, ..., 2][np.ix_(lines, columns)]
    below = np.tri(len(lines), dtype=bool)
    assert below.sum() == (10 if diagonal else 6)
    np.testing.assert_allclose(colours(ax), np.where(below, expected, np.nan))


def test_bars_and_dots_of_pairs_match_their_tables():
    found = chain().interactions
    ax, table = found.plot.bar(max_pairs=3), found.importance().head(3)
    assert labels(ax) == [f"{a} \N{MULTIPLICATION SIGN} {b}" for a, b in table.index]
    np.testing.assert_allclose(intervals(ax), table[["lower", "upper"]])
    ax, summary = found.plot.scatter("x1", "x0"), found.summary().xs(("x1", "x0"), level=[1, 2])
    dots = np.c_[found.explanation.table["x1"], summary["mean"]]
    np.testing.assert_allclose(ax.collections[0].get_offsets(), dots)
    ends = ax.lines[0].get_ydata().reshape(-1, 3)[:, :2]
    np.testing.assert_allclose(ends, summary[["lower", "upper"]])


def test_a_counterfactual_lists_few_rows_and_scatters_many():
    result = samples.counterfactual()
    summary = result.summary()
    np.testing.assert_allclose(intervals(result.take([1, 3]).plot()), summary.iloc[[1, 3], 2:4])
    ax = result.plot()
    np.testing.assert_allclose(ax.collections[0].get_offsets(), summary[["factual", "difference"]])
    assert "smoker set to False" in ax.get_title()
    assert "keeps its noise" in caption(ax)


def test_a_plot_against_reference_rows_says_so():
    ax = chain(reference_rows=1).plot.waterfall(0)
    assert labels(ax)[0] == "Reference row"
    assert "a reference row keeps its noise" in caption(ax)


@pytest.mark.long
@pytest.mark.parametrize("width", [4, 18, 60])
def test_long_names_stay_inside_the_figure(width):
    result = chain(width, f"{LONG} {MATH} {{}}")
    plots = result.plot.through, result.interactions.plot.heatmap, result.interactions.plot.bar
    for plot in plots:
        ax = plot(ax=style.offscreen_axes())
        ax.figure.draw_without_rendering()
        assert all(ax.figure.bbox.padded(1).contains(*p) for p in ax.get_tightbbox().get_points())
        boxes = [text.get_window_extent() for text in (*ax.get_yticklabels(), *ax.texts)]
        assert all(box.count_overlaps(boxes) == 1 for box in boxes)
        assert len(set(labels(ax))) == len(labels(ax))
