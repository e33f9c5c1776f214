"""Who earned over 50,000 dollars in the 1994 US census: 32,561 rows of mixed columns.

The data are Becker and Kohavi's (1996), from the UCI repository, under CC BY 4.0.
"""

import os
import zipfile
from pathlib import Path

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import probshap as ps
from models.study import Study, download

URL = "https://archive.ics.uci.edu/static/public/2/adult.zip"

COLUMNS = [
    "age", "workclass", "census_weight", "degree", "education", "marital_status", "occupation",
    "relationship", "race", "sex", "capital_gain", "capital_loss", "hours", "country", "income",
]  # fmt: skip

# What is settled at birth comes first, then schooling, family, work and wealth. A job's sector,
# occupation and hours shape each other; the members of other steps share a cause.
GRAPH = ps.ChainGraph(
    [
        ["age", "sex", "race", "country"],
        ["education"],
        ["marital_status", "relationship"],
        ["workclass", "occupation", "hours"],
        ["capital_gain", "capital_loss"],
    ],
    confounding=[True, False, True, False, True],
)


def read_people(path: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """Twelve features and `income`, from UCI's `adult.data` (downloaded if not given).

    A path that ends in `.tsv` is read as the tab-separated copy in the repository
    `cmu-phil/example-causal-datasets`, which has a header and writes `*` for a missing cell.
    """
    original = {"names": COLUMNS, "skipinitialspace": True, "na_values": "?"}
    if path is None:
        with (
            zipfile.ZipFile(download(URL, "adult.zip")) as zipped,
            zipped.open("adult.data") as file,
        ):
            people = pd.read_csv(file, **original)
    elif Path(path).suffix == ".tsv":
        people = pd.read_csv(path, sep="\t", header=0, names=COLUMNS, na_values="*")
    else:
        people = pd.read_csv(path, **original)
    # `degree` only names the level of `education`, and the weight describes the survey.
    people = people.drop(columns=["degree", "census_weight"]).rename_axis("person")
    return people.astype(dict.fromkeys(people.select_dtypes(exclude="number"), "category"))


def load(path: str | os.PathLike[str] | None = None, seed: int = 0) -> Study:
    """Hold out a random 200 people, and fit gradient boosting to the rest."""
    people = read_people(path)
    explain = people.sample(min(200, len(people) // 5), random_state=seed).sort_index()
    train = people.drop(explain.index)
    income = train.pop("income")
    model = HistGradientBoostingClassifier(early_stopping=False, random_state=seed)
    return Study(model.fit(train, income), train, explain[train.columns], GRAPH)
