"""Four causal structures that give two features the same joint distribution.

They are the rows of the table in Heskes et al. (2020): `E[x2 | x1] = alpha * x1`, and the
predictor `beta * x2` ignores `x1`. Data cannot tell them apart, but their causal values differ.
"""

import pandas as pd

import probshap as ps

ALPHA, BETA = 0.5, 2.0
NAMES = ["x1", "x2"]

FEATURES = ps.Gaussian(pd.Series(0.0, NAMES), pd.DataFrame([[1, ALPHA], [ALPHA, 1]], NAMES, NAMES))
ROW = pd.Series({"x1": 1.0, "x2": 3.0})

GRAPHS = {
    "chain": ps.ChainGraph([["x1"], ["x2"]]),
    "fork": ps.ChainGraph([["x2"], ["x1"]]),
    "confounder": ps.ChainGraph([NAMES], confounding=True),
    "cycle": ps.ChainGraph([NAMES], confounding=False),
}


def predict(table: pd.DataFrame) -> pd.Series:
    return BETA * table["x2"]
