import numpy as np
import pandas as pd
import pytest

from probshap.tables import Training

TABLE = pd.DataFrame({"site": np.repeat(list("abcdef"), 2), "x": np.arange(12.0) % 5})


def test_clusters_may_be_the_name_of_a_column_or_of_a_level_of_the_index():
    expected = Training.read(TABLE, clusters=TABLE["site"])
    by_column = Training.read(TABLE, clusters="site")
    np.testing.assert_array_equal(by_column.clusters, expected.clusters)
    assert by_column.schema.names == ("site", "x")
    indexed = TABLE.set_index("site")
    by_level = Training.read(indexed, clusters="site")
    np.testing.assert_array_equal(
        by_level.clusters, Training.read(indexed, clusters=TABLE["site"]).clusters
    )


def test_an_unknown_name_is_refused_with_the_closest_one():
    with pytest.raises(ValueError, match=r"`clusters` names 'Site'.*Did you mean 'site'"):
        Training.read(TABLE, clusters="Site")


def test_weights_cannot_be_a_name():
    with pytest.raises(TypeError, match=r"weights=table\['x'\]"):
        Training.read(TABLE, weights="x")
