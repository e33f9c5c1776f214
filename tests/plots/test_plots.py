from dataclasses import replace
from itertools import combinations
from xml.etree import ElementTree

import matplotlib
import networkx as nx
import numpy as np
import pandas as pd
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.patches import Circle, FancyArrowPatch
from matplotlib.text import Text

import probshap as ps
from probshap.plots import graph_layout, style
from probshap.report import elements
from probshap.results.steps import components
from tests.report.pages import svg_of
from tests.results.samples import (
    BAD_MATH,
    LONG,
    MATH,
    SCRIPT,
    around,
    causal,
    classes,
    from_draws,
    plug_in,
    with_arrays,
    with_graph,
)

DAY = "2020-01-05"
PLOTS = {
    "waterfall": {"row": DAY},
    "force": {"row": DAY},
    "forest": {"row": DAY},
    "bar": {},
    "contrast": {"by": "job", "a": "clerk", "b": BAD_MATH},
    "beeswarm": {},
    "direct_indirect": {},
    "stacked_force": {"order": "similarity"},
    "heatmap": {},
    "scatter": {"feature": MATH, "color": "job"},
    "profile": {"feature": MATH},
}


def labels(ax):
    return [text.get_text() for text in ax.get_yticklabels()]


def caption(ax):
    (found,) = ax.findobj(lambda artist: artist.get_gid() == "caption")
    return found.words


def intervals(ax, which=0):
    found = [lines for lines in ax.collections if lines.get_label() == "_intervals"][which]
    return np.array(found.get_segments())[..., 0]


@pytest.mark.parametrize("name", PLOTS)
def test_a_plot_names_its_scale_and_intervals_and_keeps_names_as_text(name):
    settings, before = dict(matplotlib.rcParams), classes().draw_array.copy()
    picture = elements.picture("", getattr(classes().plot, name), output="mid", **PLOTS[name])
    text = " ".join(" ".join(ElementTree.fromstring(svg_of(picture.content)).itertext()).split())
    assert "robability of class 'mid'" in text
    assert "95% intervals, which cover uncertainty in the feature distribution" in text
    assert MATH in text
    assert dict(matplotlib.rcParams) == settings
    assert np.array_equal(classes().draw_array, before)


@pytest.mark.parametrize("name", [name for name in PLOTS if name != "direct_indirect"])
def test_a_plug_in_estimate_is_drawn_on_the_given_axes(name):
    ax = Figure(figsize=(5, 4)).add_subplot()
    assert getattr(plug_in().plot, name)(**PLOTS[name], ax=ax) is ax
    assert "Plug-in estimate" in caption(ax)
    assert ax.figure.get_size_inches().tolist() == [5, 4]
    assert not pyplot.get_fignums()


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("name", ["waterfall", "force", "bar", "beeswarm", "heatmap"])
def test_one_row_of_one_feature_without_effect_can_be_drawn(name):
    assert getattr(around(np.zeros((1, 1)), sd=0).plot, name)().get_title()


@pytest.mark.parametrize("name", ["waterfall", "force", "beeswarm"])
def test_long_names_stay_inside_the_figure_and_apart(name):
    names = [f"{LONG} {i}" for i in range(40)]
    result = around(np.random.default_rng(0).normal(size=(1, 40)), names=names)
    ax = getattr(result.plot, name)()
    ax.figure.draw_without_rendering()
    assert ax.figure.bbox.padded(1).contains(*ax.get_tightbbox().min)
    assert ax.figure.bbox.padded(1).contains(*ax.get_tightbbox().max)
    texts = [text for text in (*ax.get_yticklabels(), *ax.texts) if text.get_text()]
    boxes = [text.get_window_extent() for text in texts]
    assert all(box.count_overlaps(boxes) == 1 for box in boxes)
    assert len({text.get_text() for text in ax.get_yticklabels()}) == len(labels(ax))


def test_the_waterfall_runs_from_the_base_value_to_the_prediction():
    result = around(np.array([[0.5, -4.0, 2.0, 0.25]]))
    ax = result.plot.waterfall(max_features=3)
    assert [label.split(" =")[0] for label in labels(ax)] == [
        *("Base value", "b", "c", "2 other features", "Prediction")
    ]
    bars = [(bar.get_x(), bar.get_width()) for bar in ax.patches]
    np.testing.assert_allclose(bars, [(10, -4), (6, 2), (8, 0.75)])
    bounds = result.summary().loc[0, ["lower", "upper"]]
    np.testing.assert_allclose(intervals(ax)[:2], bounds.loc[["b", "c"]].add([10, 6], axis=0))


def test_a_waterfall_without_intervals_leaves_room_for_its_ends():
    result = with_arrays(around(np.array([[1.0, 2.0]])), draw_array=None, base_draw_array=None)
    left, right = result.plot.waterfall().get_xlim()
    assert left < 9.9
    assert right > 13.1


def test_forces_meet_at_the_prediction():
    ax = around(np.array([[1.0, -4.0, 2.0, -0.5]])).plot.force()
    spans = [shape.get_xy()[:2, 0] for shape in ax.patches]
    np.testing.assert_allclose(spans, [(5.5, 6.5), (6.5, 8.5), (8.5, 12.5), (12.5, 13)])


def test_forces_on_narrow_axes_are_folded_until_their_labels_fit():
    ax = around(np.arange(1.0, 8)[None]).plot.force(ax=Figure(figsize=(5, 3)).add_subplot())
    assert len(ax.patches) < 7
    assert sum(np.ptp(shape.get_xy()[:2, 0]) for shape in ax.patches) == pytest.approx(28)


def test_the_forest_has_the_intervals_of_the_summary():
    result = around(np.array([[1.0, -4.0]]))
    spans = [line.get_xdata() for line in result.plot.forest(prob=0.9).lines[1:]]
    tables = [result.summary(prob)[["lower", "upper"]][::-1] for prob in (0.9, 0.5)]
    np.testing.assert_allclose(spans, np.vstack(tables))


def test_bars_show_the_importance_table_or_signed_means():
    result = around(np.array([[1.0, -4.0, 0.0], [-3.0, -2.0, 0.5]]))
    ax, table = result.plot.bar(max_features=2), result.importance()[:2]
    assert labels(ax) == ["b", "a"]
    np.testing.assert_allclose([bar.get_width() for bar in ax.patches], table["mean"])
    np.testing.assert_allclose(intervals(ax), table[["lower", "upper"]])
    assert "The 2 largest of 3 features" in caption(ax)
    signed = [bar.get_width() for bar in result.plot.bar(signed=True).patches]
    np.testing.assert_allclose(signed, [-3, -1, 0.25])


def test_bars_show_all_outputs_side_by_side():
    legend = classes().plot.bar().get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["low", "mid", "high"]


def test_a_dot_is_hollow_where_its_interval_holds_zero():
    (dots,) = around(np.array([[5.0], [0.01], [-5.0]])).plot.beeswarm().collections
    hollow = (dots.get_facecolors() == 1).all(axis=1)
    np.testing.assert_allclose(dots.get_offsets()[hollow, 0], [0.01])


def test_many_rows_are_sampled_or_averaged_and_the_caption_says_so():
    result = around(np.arange(3000.0)[:, None], draws=10)
    ax = result.plot.beeswarm()
    assert len(ax.collections[0].get_offsets()) == 2000
    assert "2,000 of 3,000 rows" in caption(ax)
    ax = result.plot.heatmap(order="given")
    np.testing.assert_allclose(ax.collections[0].get_array().ravel(), np.arange(4.5, 3000, 10))
    assert "mean of up to 10 rows" in caption(ax)


def test_similar_rows_end_up_together():
    """Both kinds of row have the same prediction."""
    result = around(np.tile([[1.0, -1.0], [-1.0, 1.0]], (10, 1)))
    first = result.plot.heatmap().collections[0].get_array()[0]
    assert np.count_nonzero(np.diff(np.sign(first))) == 1


def test_scatter_gives_missing_cells_and_categories_their_own_places():
    ax = plug_in().plot.scatter("_bmi", color=MATH)
    x, cells = ax.collections[0].get_offsets()[:, 0], plug_in().table["_bmi"]
    assert ax.get_xticklabels()[-1].get_text() == "missing"
    assert (x[cells.isna()] > cells.max()).all()
    np.testing.assert_array_equal(x[cells.notna()], cells.dropna())
    ticks = plug_in().plot.scatter("job").get_xticklabels()
    assert [tick.get_text() for tick in ticks] == [style.plain(BAD_MATH), "clerk", "farmer"]


@pytest.mark.parametrize("seed", range(8))
def test_a_profile_averages_at_least_five_rows(seed):
    """Each row's value is a power of two, so a mean tells how many rows are in it."""
    rng, count = np.random.default_rng(seed), 40
    cells = np.where(rng.random(count) < 0.1, np.nan, rng.geometric(1 / (2 + 3 * seed), count))
    table = pd.DataFrame({"a": pd.Categorical(cells) if seed < 3 else cells})
    result = around(2.0 ** np.arange(count)[:, None], sd=0, table=table)
    for mean in result.plot.profile("a", bins=20).lines[-2].get_ydata():
        sums = {size: round(mean * size) for size in range(1, count + 1)}
        assert any(total.bit_count() == size >= 5 for size, total in sums.items())


def test_a_profile_shows_the_means_of_bins():
    table = pd.DataFrame({"a": np.arange(20.0)})
    ax = around(2 * table.to_numpy(), table=table).plot.profile("a", bins=2)
    np.testing.assert_allclose(ax.lines[0].get_xydata(), [(4.5, 9), (14.5, 29)])


def test_the_graph_marks_hidden_causes_and_known_features():
    ax = causal().plot.steps([MATH, "health"])
    texts = [text.get_text() for text in ax.findobj(Text)]
    assert len(ax.findobj(Circle)) == 1
    assert {"hidden common cause", "mutual interaction"} <= set(texts)
    assert any("Set _bmi and smoker" in text for text in texts)
    known = [text.get_text() for text in ax.findobj(Text) if text.get_color() == "white"]
    assert known == [style.plain(MATH), "health"]
    ax.figure.draw_without_rendering()


def test_a_sparse_graph_has_an_arrow_for_each_edge():
    edges = [("a", "b"), ("b", "c"), ("a", "d"), ("c", "d")]
    result = with_graph(around(np.ones((1, 4))), ps.ChainGraph.from_graph(nx.DiGraph(edges)))
    assert len(result.plot.graph().findobj(FancyArrowPatch)) == len(edges)


@pytest.mark.parametrize("seed", range(6))
def test_no_edge_runs_through_a_box(seed):
    rng, names = np.random.default_rng(seed), ["n" * (1 + 2 * i) for i in range(12)]
    graph = nx.DiGraph((a, b) for a, b in combinations(names, 2) if rng.random() < 0.1 * (2 + seed))
    cards = list(map(graph_layout.Card, components(ps.ChainGraph.from_graph(graph).describe())))
    arrows = graph_layout.layered(cards)
    assert len(arrows) == len(graph.edges)
    boxes = np.array([(card.side(0, 0), card.side(1, 1)) for card in cards])
    for arrow in arrows:
        points = np.vstack([piece(np.linspace(0, 1, 40)) for piece, _ in arrow.iter_bezier()])[
            :, None
        ]
        assert not ((points > boxes[:, 0] + 1e-9) & (points < boxes[:, 1] - 1e-9)).all(axis=2).any()


def test_a_flag_coded_one_and_two_is_drawn_as_a_category():
    table = pd.DataFrame({"sex": np.tile([1.0, 2.0], 10), "age": np.arange(20.0)})
    result = around(table.to_numpy(), table=table)
    for ax in (result.plot.scatter("sex"), result.plot.profile("sex")):
        assert [tick.get_text() for tick in ax.get_xticklabels()] == ["1", "2"]
    legend = result.plot.scatter("age", color="sex").get_legend()
    assert [text.get_text() for text in legend.get_texts()] == ["1", "2"]
    assert "sex (1 → 2)" in labels(result.plot.beeswarm())


def test_groups_are_drawn_as_their_tables_give_them():
    rng = np.random.default_rng(0)
    result, by = around(rng.normal(size=(40, 3))), np.tile(["f", "m"], 20)
    options = {"weights": rng.random(40), "clusters": np.arange(40) // 4}
    ax, table = (
        result.plot.contrast(by, "m", "f", **options),
        result.contrast(by, "m", "f", **options),
    )
    assert labels(ax) == list(table.index)
    np.testing.assert_allclose(intervals(ax), table[["lower", "upper"]])
    ax, table = result.plot.bar(by=by, **options), result.importance(by=by, **options).loc["m"]
    np.testing.assert_allclose(intervals(ax, 1), table.loc[labels(ax), ["lower", "upper"]])
    assert "the sampling of rows" in caption(ax)
    assert "40 rows in 10 clusters" in caption(ax)


def test_a_label_names_the_axis_and_the_prediction():
    ax = around(np.ones((1, 2)), label="hazard ratio").plot.waterfall()
    assert ax.get_xlabel() == labels(ax)[-1] == "Hazard ratio"


def test_rows_are_found_by_label_and_by_position_only_where_that_is_unambiguous():
    assert plug_in().plot.force(-1).get_title().endswith("row 2020-02-09")
    numbered = around(np.ones((2, 1)), table=pd.DataFrame({"a": [1, 2]}, [7, 1]))
    assert labels(numbered.plot.waterfall(7))[1] == "a = 1"
    with pytest.raises(ValueError, match="`row=0` is not the label of a row"):
        numbered.plot.waterfall(0)


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: classes().plot.beeswarm(), "pass `output=`"),
        (lambda: plug_in().plot.waterfall(), "Name one row"),
        (lambda: plug_in().plot.waterfall("2020-01"), "matches 31 rows"),
        (lambda: plug_in().plot.scatter("jobs"), "Did you mean 'job'"),
        (lambda: plug_in().plot.scatter("job", color="x"), "`color` cannot be 'x'"),
        (lambda: plug_in().plot.heatmap(order="best"), "`order` cannot be 'best'"),
        (lambda: plug_in().plot.bar(max_features=0), "`max_features` must be at least 1"),
        (lambda: plug_in().plot.bar(prob=95), "`prob` must be"),
        (lambda: plug_in().plot.direct_indirect(), "`decompose=True`"),
        (lambda: plug_in().plot.graph(), "use no chain graph"),
        (lambda: causal().plot.scatter("health"), "Pass `x=` a column"),
    ],
)
def test_mistakes_are_named_before_a_figure_is_made(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
    assert not pyplot.get_fignums()


def test_differences_are_drawn_with_paired_intervals():
    result = around(np.array([[1.0, 2.0]]), sd=1)
    shifted = from_draws(result.draw_array + np.array([3, -1]))
    ax = ps.compare({"own": result, "other": shifted}).plot.differences()
    assert ax.get_title().startswith("other less own")
    np.testing.assert_allclose(intervals(ax), [(3, 3), (-1, -1)])


def test_results_with_other_groups_are_drawn_side_by_side():
    plot = ps.compare({"_grouped": causal(), SCRIPT: plug_in()}).plot
    for ax in (plot.bar(), plot.bar(DAY), plot.beeswarm(), plot.scatter(MATH)):
        assert ax.get_legend().get_texts()[0].get_text() == "_grouped"
        assert "plug-in estimate" in caption(ax)
    assert "do not share their draws" in caption(plot.differences())


def test_msev_is_drawn_best_first():
    result = replace(plug_in(), settings=plug_in().settings | {"kind": "conditional"})
    worse = with_arrays(result, row_msev=2 * result.row_msev)
    assert labels(ps.compare({"worse": worse, "better": result}).plot.msev()) == ["better", "worse"]
    with pytest.raises(ValueError, match="two or more conditional"):
        ps.compare({"a": plug_in(), "b": result}).plot.msev()


def test_sensitivity_is_drawn_as_ranges_with_verdicts():
    means = {"own": [[3.0, 2.0, 1.0]], "other": [[4.0, 0.0, -0.5]]}
    ax = ps.Sensitivity({label: around(np.array(own)) for label, own in means.items()}).plot()
    ranges = [(bar.get_x(), bar.get_width()) for bar in ax.patches]
    np.testing.assert_allclose(ranges, [(3, 1), (0, 2), (-0.5, 1.5)], atol=1e-12)
    verdicts = [text.get_text() for text in ax.texts[:3]]
    assert verdicts == ["sign holds", "zero in some cases", "sign flips"]
