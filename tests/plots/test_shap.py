"""`to_shap()` in shap's own plots."""

import numpy as np
import pytest
from matplotlib import pyplot

from tests.results.samples import classes, plug_in

shap = pytest.importorskip("shap")


@pytest.fixture(scope="module")
def converted():
    return classes().to_shap()[:, :, 1]


def test_values_bounds_and_categories_carry_over(converted):
    result = classes().for_output("mid")
    np.testing.assert_array_equal(converted.values, result.values)
    np.testing.assert_array_equal(converted.base_values, result.base_values)
    np.testing.assert_array_equal(converted.upper_bounds.ravel(), result.summary()["upper"])
    assert converted.display_data[:, 3].tolist() == result.table["job"].tolist()
    assert plug_in().to_shap().lower_bounds is None


@pytest.mark.filterwarnings("ignore:All-NaN slice")  # A group has no value to colour by.
@pytest.mark.parametrize("name", ["bar", "beeswarm", "violin", "heatmap"])
def test_shap_plots_all_rows(name, converted):
    getattr(shap.plots, name)(converted, show=False)
    assert "job" in [text.get_text() for text in pyplot.gcf().axes[0].get_yticklabels()]


def test_shap_plots_one_row_and_one_feature(converted):
    ax = shap.plots.waterfall(converted[0], show=False)
    assert any(axes.containers for axes in ax.figure.axes)
    shap.plots.scatter(converted[:, "job"], color=converted[:, 0], show=False)
    assert shap.plots.force(converted[0]).data["outValue"] == pytest.approx(
        classes().predictions[0, 1]
    )
