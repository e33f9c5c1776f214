"""The Bayesian networks that pgmpy ships, as worlds."""

import gzip
import json
from dataclasses import replace
from graphlib import TopologicalSorter
from importlib.resources import files
from typing import Any

import numpy as np
import pandas as pd

from models.worlds.forms import DEVELOPMENT
from models.worlds.generator import with_model
from models.worlds.mechanisms import Continuous, Latent, Single, Table
from models.worlds.signals import Signals
from models.worlds.world import Column, World

NETWORKS = ("alarm", "insurance", "ecoli70")


def network_world(name: str, seed: int = 0, graph: str = "sparse") -> World:
    """One of `NETWORKS`. `seed` fixes the model to explain, and `graph` is as in `make_world`."""
    if name not in NETWORKS:
        raise ValueError(f"`name` must be one of {NETWORKS}, not {name!r}.")
    folder = files("pgmpy") / "utils" / "example_models"
    if name == "ecoli70":
        nodes = json.loads((folder / "ecoli70.json").read_text())["cpds"]
        parents, make = {node: cpd["parents"] for node, cpd in nodes.items()}, _normal
    else:
        from pgmpy.readwrite import BIFReader

        text = gzip.decompress((folder / f"{name}.bif.gz").read_bytes()).decode()
        nodes = {cpd.variable: cpd for cpd in BIFReader(string=text).get_model().get_cpds()}
        parents, make = {node: cpd.variables[1:] for node, cpd in nodes.items()}, _discrete
    order = list(TopologicalSorter(dict(sorted(parents.items()))).static_order())
    signals, equations = Signals(np.random.default_rng(seed), DEVELOPMENT), []
    for j, node in enumerate(order):
        given = tuple(map(order.index, parents[node]))
        column, mechanism = make(node, nodes[node], given)
        equations.append(Single((j,), given, mechanism))
        signals.extend([column], equations[-1])
    world = with_model(signals, equations, [((j,), False) for j in range(len(order))])
    return replace(world, sparse=graph == "sparse")


def _discrete(name: str, cpd: Any, parents: tuple[int, ...]) -> tuple[Column, Table]:
    states = cpd.state_names[name]
    column = Column(name, "category, table", pd.CategoricalDtype(states), len(states))
    return column, Table(parents, np.moveaxis(np.asarray(cpd.values, float), 0, -1))


def _normal(name: str, cpd: Any, parents: tuple[int, ...]) -> tuple[Column, Continuous]:
    intercept, *slopes = (cpd["coefficients"][key][0] for key in ["(Intercept)", *cpd["parents"]])
    latent = Latent(
        lambda x: intercept + sum(b * x[j] for b, j in zip(slopes, parents, strict=True)),
        lambda x: np.sqrt(cpd["variance"][0]),
        np.asarray,
    )
    return Column(name, "continuous"), Continuous(latent)
