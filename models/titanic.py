"""Who survived the Titanic: a classifier on categories, counts and ages that are often missing.

The data are the 891 passengers of Kaggle's training split of Cason and Harrell's table. Their
licence is unclear, so they are fetched from a public copy and are not part of this project.
"""

import os

import pandas as pd
from sklearn.ensemble import HistGradientBoostingClassifier

import probshap as ps
from models.study import Study, download

URL = "https://raw.githubusercontent.com/datasciencedojo/datasets/master/titanic.csv"

NAMES = {
    "Sex": "sex",
    "Age": "age",
    "SibSp": "siblings_spouses",
    "Parch": "parents_children",
    "Pclass": "class",
    "Embarked": "port",
    "Fare": "fare",
    "Survived": "survived",
}

# Who a passenger was comes before the journey, and the journey sets its fare. Within the first
# three steps, the links are those of a family or a background that the table does not hold.
GRAPH = ps.ChainGraph(
    [["sex", "age"], ["siblings_spouses", "parents_children"], ["class", "port"], ["fare"]],
    confounding=[True, True, True, False],
)


def read_passengers(path: str | os.PathLike[str] | None = None) -> pd.DataFrame:
    """The seven features and `survived`, from Kaggle's layout (downloaded if not given)."""
    source = download(URL, "titanic.csv") if path is None else path
    table = pd.read_csv(source, index_col="PassengerId")[list(NAMES)].rename(columns=NAMES)
    table["port"] = table["port"].map({"C": "Cherbourg", "Q": "Queenstown", "S": "Southampton"})
    types = {"sex": "category", "port": "category", "survived": bool}
    return table.astype(types).rename_axis("passenger")


def load(path: str | os.PathLike[str] | None = None, seed: int = 0) -> Study:
    """Hold out a random fifth of the passengers, and fit gradient boosting to the rest."""
    features = read_passengers(path)
    explain = features.sample(frac=0.2, random_state=seed).sort_index()
    train = features.drop(explain.index)
    survived = train.pop("survived")
    model = HistGradientBoostingClassifier(max_iter=60, max_depth=4, random_state=seed)
    return Study(model.fit(train, survived), train, explain[train.columns], GRAPH)
