"""Import each library's fitted trees into an `Ensemble`, which `agreement` then checks."""

import json
from collections.abc import Callable, Hashable
from dataclasses import dataclass, field, replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numpy as np

from probshap.predictors.calls import Times, library_of
from probshap.predictors.libraries.recorded_columns import xgboost_levels
from probshap.predictors.libraries.survival import is_survival_forest, steps_at
from probshap.predictors.trees.ensemble import Ensemble, Tree, before_rounding

_LESS_THAN = 2
_CATEGORICAL = 2
_LIGHTGBM_ZERO = float(np.float32(1e-35))  # LightGBM reads any number up to this size as zero.


@dataclass(frozen=True)
class ImportedTrees:
    """An ensemble over the model's own inputs, with how inputs are coded and outputs made.

    `link` names the map from margins to outputs, as treelite does. `levels` lists, for an input
    that the model codes itself, the categories in the order of their codes. `missing_range`
    holds the numbers that the model treats as missing, and `unstored` is the value of a cell that a
    sparse matrix leaves out. A model that `truncates` finds a number's category by rounding it
    towards zero.
    """

    ensemble: Ensemble
    link: str = "identity"
    single_precision: bool = True
    levels: dict[int, list[Hashable]] = field(default_factory=dict)
    missing_range: tuple[float, float] | None = None
    unstored: float = 0.0
    truncates: bool = False


def read_trees(model: Any, categorical: list[int], times: Times | None = None) -> ImportedTrees:
    """`categorical` lists the inputs that reach the model with a categorical dtype.

    A model of a kind that is known not to be readable raises NotImplementedError, with the reason.
    """
    library = library_of(model)
    if library == "xgboost":
        return _xgboost(model)
    if library == "lightgbm":
        return _lightgbm(model, categorical)
    if library == "catboost":
        return _catboost(model)
    if hasattr(model, "_predictors"):
        return _histogram_booster(model)
    if hasattr(model, "init_"):
        return _gradient_booster(model)
    return _survival_forest(model, times) if is_survival_forest(model) else _forest(model)


def _xgboost(model: Any) -> ImportedTrees:
    import treelite

    booster, levels = model, {}
    if hasattr(model, "get_booster"):
        booster = model.get_booster()
        best = booster.attr("best_iteration")
        if best is not None:
            booster = booster[: int(best) + 1]
    if "c" in (booster.feature_types or ()):
        document = json.loads(booster.save_raw("json"))
        levels = xgboost_levels(document)
        loaded = treelite.frontend.from_xgboost_json(json.dumps(document))
    else:
        loaded = treelite.frontend.from_xgboost(booster)
    ensemble, link = _from_treelite(loaded, bits=24)
    missing_range = None
    missing = np.float32(getattr(model, "missing", None))
    if np.isfinite(missing):
        low, high = before_rounding(np.array([np.nextafter(missing, -np.inf), missing], float))
        missing_range = np.nextafter(low, np.inf), high
    link = "softmax" if link == "max_index" else link
    return ImportedTrees(
        ensemble, link, levels=levels, missing_range=missing_range, unstored=np.nan
    )


def _lightgbm(model: Any, categorical: list[int]) -> ImportedTrees:
    import treelite

    booster = getattr(model, "booster_", model)
    if booster.params.get("zero_as_missing"):
        raise NotImplementedError("treelite does not read `zero_as_missing`")
    if booster.params.get("linear_tree"):
        raise NotImplementedError("its leaves are linear models")
    ensemble, link = _from_treelite(treelite.frontend.from_lightgbm(booster))
    threshold = ensemble.threshold
    beside_zero = np.where(threshold < 0, np.nextafter(-_LIGHTGBM_ZERO, -1), _LIGHTGBM_ZERO)
    threshold = np.where(np.abs(threshold) <= _LIGHTGBM_ZERO, beside_zero, threshold)
    return ImportedTrees(
        replace(ensemble, threshold=threshold),
        link,
        single_precision=False,
        levels=dict(zip(categorical, booster.pandas_categorical or (), strict=False)),
        truncates=True,
    )


def _from_treelite(model: Any, bits: int = 53) -> tuple[Ensemble, str]:
    header = model.get_header_accessor().get_field
    classes, targets = header("num_class").max(), header("target_id").clip(0)
    targets = targets * classes + header("class_id").clip(0)
    width = int(header("leaf_vector_shape").prod())
    trees = [
        _treelite_tree(model.get_tree_accessor(i).get_field, int(target), width)
        for i, target in enumerate(targets)
    ]
    ensemble, link = Ensemble.of(trees, header("base_scores").copy(), bits), header("postprocessor")
    link = "identity" if link == "identity_multiclass" else link
    slope = float(header("sigmoid_alpha")[0]) if link in ("sigmoid", "multiclass_ova") else 1.0
    share = 1 / (targets == 0).sum() if header("average_tree_output")[0] else 1.0
    return replace(
        ensemble, values=ensemble.values * slope * share, base=ensemble.base * slope
    ), link


def _treelite_tree(get: Callable[[str], np.ndarray], target: int, width: int) -> Tree:
    left, right = get("cleft").copy(), get("cright").copy()
    threshold, missing_right = get("threshold").astype(np.float64), get("default_left") == 0
    threshold = np.where(get("cmp") == _LESS_THAN, np.nextafter(threshold, -np.inf), threshold)
    if width == 1:
        values = get("leaf_value")[:, None]
    else:
        values = np.zeros((len(left), width))
        values[left < 0] = get("leaf_vector")[
            get("leaf_vector_begin")[left < 0, None].astype(np.intp) + np.arange(width)
        ]
    categories = {}
    nodes = np.flatnonzero(get("node_type") == _CATEGORICAL)
    if len(nodes):
        listed, begin, end = (get(f"category_list{part}") for part in ("", "_begin", "_end"))
        categories = {int(node): listed[begin[node] : end[node]] for node in nodes}
        swap = nodes[get("category_list_right_child")[nodes] == 0]
        left[swap], right[swap], missing_right[swap] = right[swap], left[swap], ~missing_right[swap]
    return Tree(
        left, right, get("split_index"), threshold, missing_right, values, target, categories
    )


def _sklearn_tree(
    estimator: Any, weight: float, target: int = 0, values: np.ndarray | None = None
) -> Tree:
    tree = estimator.tree_
    values = (tree.value.reshape(tree.node_count, -1) if values is None else values) * weight
    children = tree.children_left, tree.children_right
    return Tree(
        *children, tree.feature, tree.threshold, tree.missing_go_to_left == 0, values, target
    )


def _forest(model: Any) -> ImportedTrees:
    members = getattr(model, "estimators_", [model])
    trees = [_sklearn_tree(member, 1 / len(members)) for member in members]
    if np.all(np.equal(getattr(model, "n_classes_", 0), 2)):  # Each target's second class.
        trees = [replace(tree, values=tree.values[:, 1::2]) for tree in trees]
    return ImportedTrees(Ensemble.of(trees, np.zeros(trees[0].values.shape[1])))


def _survival_forest(model: Any, times: Times | None) -> ImportedTrees:
    """A leaf holds its cumulative hazard and its survival at each time, or else their risk."""

    def leaves(member: Any) -> np.ndarray:
        curves = member.tree_.value
        if times:
            return curves[:, steps_at(model, times.values), 1]
        hazards = curves[..., 0] if model.low_memory else curves[:, member.is_event_time_, 0]
        return hazards.sum(axis=1, keepdims=True)

    members = getattr(model, "estimators_", [model])
    trees = [_sklearn_tree(each, 1 / len(members), values=leaves(each)) for each in members]
    return ImportedTrees(Ensemble.of(trees, np.zeros(trees[0].values.shape[1])))


def _gradient_booster(model: Any) -> ImportedTrees:
    params = model.get_params(deep=False)
    if params.get("init") not in (None, "zero") or params.get("dropout_rate"):
        raise NotImplementedError("it starts from another model, or drops trees out")
    trees = [
        _sklearn_tree(member, model.learning_rate, target)
        for (_, target), member in np.ndenumerate(model.estimators_)
    ]
    base = model._raw_predict_init(np.zeros((1, model.n_features_in_)))[0]
    ensemble = Ensemble.of(trees, base)
    if model.loss == "exponential":
        ensemble = replace(ensemble, values=2 * ensemble.values, base=2 * base)
    return ImportedTrees(ensemble, _sklearn_link(model))


def _sklearn_link(model: Any) -> str:
    if hasattr(model, "classes_"):
        return "sigmoid" if len(model.classes_) == 2 else "softmax"
    return "exponential" if model.loss in ("poisson", "gamma", "squared", "ipcwls") else "identity"


def _histogram_booster(model: Any) -> ImportedTrees:
    """With categorical inputs, the model codes them and moves them in front of the others."""
    inputs, levels = np.arange(model.n_features_in_), {}
    if model.is_categorical_ is not None:
        inputs = np.argsort(~model.is_categorical_, kind="stable")
        found = model._preprocessor.named_transformers_["encoder"].categories_
        levels = {
            int(j): [c for c in categories if c == c]
            for j, categories in zip(inputs, found, strict=False)
        }
    trees = [
        _histogram_tree(member, inputs, target)
        for members in model._predictors
        for target, member in enumerate(members)
    ]
    ensemble = Ensemble.of(trees, model._baseline_prediction.ravel())
    return ImportedTrees(ensemble, _sklearn_link(model), single_precision=False, levels=levels)


def _histogram_tree(member: Any, inputs: np.ndarray, target: int) -> Tree:
    nodes, bitsets = member.nodes, member.raw_left_cat_bitsets
    swap = (nodes["is_categorical"] == 1) & (nodes["is_leaf"] == 0)
    left = np.where(swap, nodes["right"], nodes["left"]).astype(np.int64)
    right = np.where(swap, nodes["left"], nodes["right"]).astype(np.int64)
    left[nodes["is_leaf"] == 1] = -1
    members = np.unpackbits(bitsets.view(np.uint8), axis=1, bitorder="little")
    categories = {
        int(n): np.flatnonzero(members[nodes["bitset_idx"][n]]) for n in np.flatnonzero(swap)
    }
    splits = (
        inputs[nodes["feature_idx"]],
        nodes["num_threshold"],
        nodes["missing_go_to_left"] == swap,
    )
    return Tree(left, right, *splits, nodes["value"][:, None], target, categories)


def _catboost(model: Any) -> ImportedTrees:
    if model.get_cat_feature_indices() or model.get_text_feature_indices():
        raise NotImplementedError("CatBoost's statistics of categories are not trees")
    with TemporaryDirectory() as folder:
        path = Path(folder) / "model.json"
        model.save_model(str(path), format="json")
        document = json.loads(path.read_bytes())
    if "oblivious_trees" not in document:
        raise NotImplementedError("its trees are not symmetric")
    scale, base = document["scale_and_bias"]
    features = document["features_info"]["float_features"]
    trees = [_oblivious_tree(tree, features, scale) for tree in document["oblivious_trees"]]
    width = trees[0].values.shape[1]
    link, loss = "identity", model.get_all_params()["loss_function"]
    if len(getattr(model, "classes_", ())) and hasattr(model, "predict_proba"):
        link = "softmax" if loss == "MultiClass" else "sigmoid"
    elif loss.startswith(("Poisson", "Tweedie")):
        link = "exponential"
    return ImportedTrees(Ensemble.of(trees, np.broadcast_to(base or 0.0, width)), link)


def _oblivious_tree(tree: dict[str, Any], features: list[dict[str, Any]], scale: float) -> Tree:
    """A full tree with one split for each level; the last listed is the root."""
    splits = (tree["splits"] or [])[::-1]
    count = 2 ** len(splits)
    inputs = [features[split["float_feature_index"]] for split in splits]

    def by_node(by_level: list[Any]) -> np.ndarray:
        return np.repeat([*by_level, 0], 2 ** np.arange(len(splits) + 1))

    left = np.append(2 * np.arange(count - 1) + 1, np.full(count, -1))
    leaves = np.reshape(tree["leaf_values"], (count, -1)) * scale
    return Tree(
        left=left,
        right=left + 1,
        column=by_node([feature["flat_feature_index"] for feature in inputs]),
        threshold=by_node([np.float32(split["border"]) for split in splits]),
        missing_right=by_node([feature["nan_value_treatment"] == "AsTrue" for feature in inputs]),
        values=np.pad(leaves, ((count - 1, 0), (0, 0))),
    )
