"""The kernels against a plain descent, on random ensembles."""

import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import pytest

from probshap.predictors.trees.bitsets import Bitsets, suits_bitsets
from probshap.predictors.trees.coalition_means import mean_margins
from probshap.predictors.trees.ensemble import Ensemble, Tree, before_rounding
from probshap.predictors.trees.traversal import Traversal

COLUMNS = 5


def cells(rng, *shape):
    """Normal, very skewed, tied, categorical and wide-ranging columns, with missing cells."""
    z = rng.normal(size=(COLUMNS, *shape))
    columns = np.stack([z[0], np.exp(8 * z[1]), z[2].round(), np.floor(5 * z[3]), z[4] * 1e200])
    return np.where(rng.random(columns.shape) < 0.05, np.nan, columns)


def random_tree(rng, splits, width, target):
    count = 2 * splits + 1
    left, leaves = np.full(count, -1), [0]
    for k in range(splits):
        left[leaves.pop(rng.integers(len(leaves)))] = 2 * k + 1
        leaves += [2 * k + 1, 2 * k + 2]
    column = rng.integers(COLUMNS, size=count)
    threshold = np.nan_to_num(cells(rng, count)[column, np.arange(count)], nan=np.inf)
    listed = np.flatnonzero((column == 3) & (left >= 0))[::2]
    categories = {int(node): rng.choice(9, rng.integers(5)) for node in listed}
    missing_right = (rng.random(count) < 0.5) & (column != 0) | (column == 2)
    values = rng.normal(size=(count, width))
    return Tree(left, left + 1, column, threshold, missing_right, values, target, categories)


def descend(trees, base, samples):
    """(columns, samples) -> (margins, samples)."""
    margins = np.repeat(base[:, None], samples.shape[1], axis=1)

    def visit(tree, node, here):
        if tree.left[node] < 0:
            values = tree.values[node]
            margins[tree.target : tree.target + len(values), here] += values[:, None]
        elif len(here):
            x = samples[tree.column[node], here]
            listed = tree.categories.get(node)
            right = x > tree.threshold[node] if listed is None else np.isin(np.floor(x), listed)
            right = np.where(np.isnan(x), tree.missing_right[node], right)
            visit(tree, tree.left[node], here[~right])
            visit(tree, tree.right[node], here[right])

    for tree in trees:
        visit(tree, 0, np.arange(samples.shape[1]))
    return margins


SHAPES = {
    "sizes around a piece's": ([0, 1, 14, 15, 16, 30, 31, 0, 45, 7], 1, 1),
    "stumps beyond a counter's range": ([1] * 1200, 1, 1),
    "large trees": ([900, 3, 1500], 1, 1),
    "a tree for each class": ([0, 12, 40] * 7, 1, 4),
    "vector leaves": ([25] * 40, 3, 1),
}


@pytest.fixture(scope="module", params=SHAPES)
def forest(request):
    sizes, width, targets = SHAPES[request.param]
    rng = np.random.default_rng(len(sizes))
    trees = [random_tree(rng, size, width, k % targets) for k, size in enumerate(sizes)]
    base = rng.normal(size=width * targets)
    return trees, base, Ensemble.of(trees, base)


def with_runs(rng, count):
    """Two rows, in which columns are held for runs from a few samples to a few thousand."""
    samples = cells(rng, 2, count).transpose(1, 0, 2).copy()
    for row in samples:
        constants, start = cells(rng), 0
        while start < count:
            held, length = rng.random(COLUMNS) < rng.random(), rng.choice([4, 40, 700, 1500, 2604])
            row[held, start : start + length] = constants[held, None]
            start += length
    return samples


@pytest.mark.parametrize("kernel", [Bitsets, Traversal])
def test_means_are_those_of_a_plain_descent(kernel, forest):
    trees, base, ensemble = forest
    rng, kernel = np.random.default_rng(0), kernel(ensemble)
    for count, size in [(1, 1), (12, 4), (17, 1), (520, 8), (9004, 2), (6144, 256)]:
        samples = with_runs(rng, count)
        samples.flags.writeable = count % 2
        expected = descend(trees, base, np.hstack(samples)).reshape(len(base), 2, -1, size)
        np.testing.assert_allclose(kernel.means(samples, size), expected.mean(axis=3), atol=1e-10)


def test_single_precision_sums_do_not_depend_on_batching_or_threads(forest):
    trees, base, _ = forest
    kernel, rng = Bitsets(Ensemble.of(trees, base, bits=24)), np.random.default_rng(1)
    samples, order = with_runs(rng, 8000)[:1], rng.permutation(8000)
    whole = kernel.means(samples, 1)
    with ThreadPoolExecutor(4) as pool:
        parts = pool.map(lambda some: kernel.means(samples[:, :, some], 1), np.split(order, 8))
    assert len(kernel.layout.units) == trees[0].values.shape[1]
    np.testing.assert_allclose(np.concatenate(list(parts), axis=2), whole[:, :, order], atol=1e-10)
    np.testing.assert_allclose(whole[:, 0], descend(trees, base, samples[0]), atol=1e-5)


def test_one_huge_leaf_costs_the_others_no_precision():
    rng = np.random.default_rng(0)
    trees, samples = [random_tree(rng, 30, 1, 0) for _ in range(5)], cells(rng, 2000)
    trees[0].values[-1] = 1e7
    means = Bitsets(Ensemble.of(trees, np.zeros(1), bits=24)).means(samples[None], 1)
    np.testing.assert_allclose(means[:, 0], descend(trees, np.zeros(1), samples), atol=1e-6)


def test_counting_over_a_background_equals_mixing_every_pair(forest):
    _, base, ensemble = forest
    rng, kernel = np.random.default_rng(2), Bitsets(ensemble)
    rows, background = cells(rng, 67), cells(rng, 530)
    present = np.array([[0, 0, 0, 0, 0], [1, 0, 1, 0, 0], [0, 1, 0, 1, 1], [1, 1, 1, 1, 1]], bool)
    mixed = np.where(present[:, None, :, None], rows.T[:, :, None], background)
    expected = kernel.means(mixed.reshape(-1, *background.shape), 1).mean(axis=2)
    found = mean_margins(ensemble, kernel, rows, present, background)
    np.testing.assert_allclose(found, expected.reshape(len(base), 4, 67).swapaxes(1, 2), atol=1e-10)


def test_deep_forests_and_bare_roots_are_traversed():
    rng = np.random.default_rng(0)
    for splits, suits in [(0, False), (60, True), (8000, False)]:
        assert suits_bitsets(Ensemble.of([random_tree(rng, splits, 1, 0)], np.zeros(1))) == suits


def test_moved_thresholds_split_numbers_as_rounding_to_float32_does():
    rng = np.random.default_rng(0)
    single = (rng.normal(size=500) * 10.0 ** rng.integers(-44, 30, 500)).astype(np.float32)
    thresholds = np.r_[single, single * (1 + 1e-9 * rng.normal(size=500)), 0.0]
    moved = before_rounding(thresholds)
    assert (moved.astype(np.float32) <= thresholds).all()
    assert (np.nextafter(moved, np.inf).astype(np.float32) > thresholds).all()


@pytest.mark.slow
@pytest.mark.parametrize(
    "setting",
    [
        {"NUMBA_CPU_NAME": "generic"},
        {"NUMBA_BOUNDSCHECK": "1"},
        {"NUMBA_CACHE_LOCATOR_CLASSES": "IPythonCacheLocator"},
    ],
    ids=["no vector extensions", "array indices checked, but not vector loads", "nowhere to cache"],
)
def test_the_kernels_are_right_however_they_are_compiled(setting, tmp_path):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", __file__]
    command.append(str(Path(__file__).parents[1] / "values" / "test_exact_trees.py"))
    environment = os.environ | setting | {"NUMBA_CACHE_DIR": str(tmp_path)}
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == 0, done.stdout
