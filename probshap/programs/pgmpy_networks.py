"""pgmpy's Bayesian networks as numpyro models."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from typing import Any

import jax.numpy as jnp
import networkx as nx
import numpy as np
import numpyro
import numpyro.distributions as dist
import pandas as pd

from probshap.common.checks import listing
from probshap.tables import Column


@dataclass(frozen=True)
class _Node:
    """`table` is indexed by the parents' states, or holds an intercept and then their slopes."""

    name: Hashable
    parents: list[Hashable]
    table: np.ndarray
    sd: float | None = None

    def distribution(self, parents: list[Any]) -> dist.Distribution:
        if self.sd is None:
            return dist.Categorical(probs=jnp.asarray(self.table)[tuple(parents)])
        terms = (slope * x for slope, x in zip(self.table[1:], parents, strict=True))
        return dist.Normal(sum(terms, self.table[0]), self.sd)


def translate(network: Any) -> tuple[Callable[[], None], list[Column]]:
    """A model with a site for each node, and a column for each node that is not latent."""
    from pgmpy.models import DiscreteBayesianNetwork, LinearGaussianBayesianNetwork

    if not isinstance(network, DiscreteBayesianNetwork | LinearGaussianBayesianNetwork):
        raise TypeError(
            "`network` must be a pgmpy DiscreteBayesianNetwork or LinearGaussianBayesianNetwork, "
            f"not {type(network).__name__}. For a bare graph, use `ChainGraph.from_graph`."
        )
    cpds = {cpd.variable: cpd for cpd in network.get_cpds()}
    if bare := [name for name in network.nodes if name not in cpds]:
        raise ValueError(f"`network` has no CPD for {listing(bare)}; fit it, or add them.")
    network.check_model()
    discrete = isinstance(network, DiscreteBayesianNetwork)
    order = nx.lexicographical_topological_sort(network, key=str)
    nodes = [(_discrete_node if discrete else _normal_node)(cpds[name]) for name in order]

    def model() -> None:
        x: dict[Hashable, Any] = {}
        for node in nodes:
            x[node.name] = numpyro.sample(
                str(node.name), node.distribution([x[p] for p in node.parents])
            )

    def column(name: Hashable) -> Column:
        if not discrete:
            return Column(name)
        states = tuple(cpds[name].state_names[name])
        if all(isinstance(state, int | np.number | np.bool) for state in states):
            return Column(name, "categorical", np.array(states).dtype, states)
        return Column(name, "categorical", pd.CategoricalDtype(list(states)), states)

    return model, [column(name) for name in network.nodes if name not in network.latents]


def _discrete_node(cpd: Any) -> _Node:
    table = np.moveaxis(np.asarray(cpd.values, dtype=float), 0, -1)
    return _Node(cpd.variable, list(cpd.variables[1:]), table / table.sum(axis=-1, keepdims=True))


def _normal_node(cpd: Any) -> _Node:
    return _Node(cpd.variable, list(cpd.evidence), np.asarray(cpd.beta, float), float(cpd.std))
