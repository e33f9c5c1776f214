"""Mortality in the follow-up of NHANES I: 18 measurements of 9,932 adults, some of them missing.

The survey is the US National Center for Health Statistics', in the subset that the shap project
distributes. `Pulse pressure` is systolic less diastolic pressure, and `TS` is the percentage of the
iron-binding capacity that serum iron fills. The model is a Cox booster, which gives hazard ratios.
"""

import os
from pathlib import Path

import networkx as nx
import pandas as pd
import xgboost

import probshap as ps
from models.study import Study

AT_BIRTH = ["Age", "Sex", "Race"]
PRESSURES = ["Systolic BP", "Diastolic BP"]
MEASUREMENTS = [
    *PRESSURES, "Pulse pressure", "Red blood cells", "White blood cells", "Sedimentation rate",
    "Serum Albumin", "Serum Cholesterol", "Serum Iron", "Serum Magnesium", "Serum Protein", "TIBC",
    "TS",
]  # fmt: skip
OUTCOMES = ["years", "died"]


def ordering(confounded: bool = True) -> ps.ChainGraph:
    """Birth, income, weight and then the measurements, which share a hidden cause or interact."""
    components = [AT_BIRTH, ["Poverty index"], ["BMI"], MEASUREMENTS]
    return ps.ChainGraph(components, confounding=[True, False, False, confounded])


def sparse_graph() -> ps.ChainGraph:
    """The graph of Wang, Wiens and Lundberg (2021)."""
    causes = [*AT_BIRTH, "Poverty index"]
    effects = [name for name in ["BMI", *MEASUREMENTS] if name != "Pulse pressure"]
    edges = [(cause, "Poverty index") for cause in AT_BIRTH]
    edges += [(cause, effect) for cause in causes for effect in effects]
    edges += [(pressure, "Pulse pressure") for pressure in PRESSURES]
    return ps.ChainGraph.from_graph(nx.DiGraph(edges))


def read_people(path: str | os.PathLike[str]) -> pd.DataFrame:
    """The features, the years of follow-up, and whether each person died in them."""
    return pd.read_csv(path, index_col="person")


def load_reference(folder: str | os.PathLike[str]) -> Study:
    """The stored split and model, from `train.csv`, `explain.csv` and `model.json`."""
    train, explain = (
        read_people(Path(folder, name)).drop(columns=OUTCOMES)
        for name in ("train.csv", "explain.csv")
    )
    return Study(xgboost.Booster(model_file=Path(folder, "model.json")), train, explain, ordering())
