import numpy as np
import pandas as pd
import pytest

import probshap as ps

TABLE = pd.DataFrame(np.eye(3), columns=["age", "bmi", "sugar"])


@pytest.mark.parametrize(
    ("ordering", "confounding", "error", "message"),
    [
        ([["age"], ["bmi"]], None, ValueError, "omits 'sugar'"),
        ([["age"], ["bmi", "age"], ["sugar"]], True, ValueError, "repeats 'age'"),
        ([["age"], ["bmi"], ["suger"]], None, ValueError, "'suger'.*Did you mean 'sugar'"),
        ([["age"], ["bmi", "sugar"]], [True], ValueError, "1 flags for 2 components"),
        ([["age"], ["bmi", "sugar"]], None, ValueError, "need `confounding`.*'bmi', 'sugar'"),
        ([["age"], ["bmi", "sugar"]], "yes", ValueError, "holds 'yes'"),
        ([["age"], ["bmi", "sugar"]], 1.5, ValueError, "holds 1.5"),
        ([["age"], []], None, ValueError, "must not be empty"),
        ("age", None, TypeError, "list of components"),
        ({"age", "bmi", "sugar"}, None, TypeError, "list of components"),
    ],
)
def test_mistakes_in_a_graph_are_named(ordering, confounding, error, message):
    with pytest.raises(error, match=message):
        ps.Explainer(lambda X: X["age"], TABLE, ps.ChainGraph(ordering, confounding))


def test_groups_that_make_the_order_cyclic_are_refused():
    graph, groups = ps.ChainGraph(list(TABLE)), {"ends": ["age", "sugar"]}
    with pytest.raises(ValueError, match="both before and after"):
        ps.Explainer(lambda X: X["age"], TABLE, graph, asymmetric=True, groups=groups)


def test_probabilities_of_confounding_multiply():
    graph = ps.ChainGraph([["a", "b"], ["c", "d"]], [0.25, 0.5])
    chances = {definite.confounding: chance for chance, definite in graph.alternatives()}
    assert chances == {(0, 0): 0.375, (0, 1): 0.375, (1, 0): 0.125, (1, 1): 0.125}


def test_too_many_alternatives_are_refused():
    with pytest.raises(ValueError, match="more than 256"):
        ps.ChainGraph([[j, -j] for j in range(1, 10)], 0.5).alternatives()
