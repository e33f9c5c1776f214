import numpy as np
import pandas as pd
import pytest

import probshap as ps
from tests.predictors.truth import assert_explains, explain

pytestmark = pytest.mark.long

RNG = np.random.default_rng(0)
X = pd.DataFrame({"x": RNG.normal(size=50), "n": RNG.poisson(3, 50), "f": RNG.random(50) < 0.5})


@pytest.fixture
def torch():
    torch = pytest.importorskip("torch")
    with torch.random.fork_rng():
        torch.manual_seed(0)
        yield torch


@pytest.fixture
def network(torch):
    nn = torch.nn
    layers = nn.Linear(3, 16), nn.BatchNorm1d(16), nn.Tanh(), nn.Dropout(), nn.Linear(16, 2)
    return nn.Sequential(*layers)


@pytest.mark.parametrize("precision", ["float32", "float64"])
def test_a_module_in_training_mode_is_evaluated_and_left_as_it_was(torch, network, precision):
    def own(table):
        rows = torch.tensor(table.to_numpy(dtype=precision))
        return network.eval()(rows).detach().numpy()

    network.to(getattr(torch, precision))[2].eval()
    explain(network, X, X[:1])
    assert [layer.training for layer in network] == [True, True, False, True, True]
    assert network[1].num_batches_tracked == 0
    assert_explains(network, own, X, 1e-5)


def test_a_module_gets_large_batches_without_gradients(torch, network):
    seen = []
    network.register_forward_hook(lambda _, given, out: seen.append((len(out), out.requires_grad)))
    rows = torch.randn(3000, 3)
    explain(network, rows, rows[:20], output=1)
    sizes, gradients = np.array(seen).T
    assert np.average(sizes, weights=sizes) > 4096
    assert not gradients.any()


def test_an_embedding_gets_integers(torch):
    module = torch.nn.Sequential(torch.nn.Embedding(20, 1), torch.nn.Flatten())
    assert_explains(module, lambda t: module(torch.tensor(t.to_numpy())).detach(), X[["n"]], 1e-5)


def test_a_function_may_return_a_tensor_with_gradients_but_not_with_dropout(torch, network):
    def function(table):
        return network(torch.tensor(table.to_numpy(dtype="float32")))

    with pytest.raises(ValueError, match="change between calls"):
        ps.Explainer(function, X, kind="marginal")
    network.eval()
    assert_explains(function, lambda t: function(t).detach(), X, 1e-5)


def test_text_is_refused(network):
    with pytest.raises(TypeError, match="takes numbers, but column 'f'"):
        ps.Explainer(network, X.astype({"f": str}), kind="marginal")
