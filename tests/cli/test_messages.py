"""The command translates the library's messages by their text, so these use the real messages."""

import ast
import inspect

import numpy as np
import pandas as pd
import pytest

import probshap as ps
from probshap.cli import main, messages
from probshap.results import descriptions
from probshap.tables import Training


def error_of(function, *arguments):
    with pytest.raises(ValueError, match=r"\w") as caught:
        function(*arguments)
    return str(caught.value)


def free_text():
    return error_of(Training.read, pd.DataFrame({"note": [f"note {i}" for i in range(50)]}))


def identifier():
    return error_of(Training.read, pd.DataFrame({"shop_id": range(50)}))


def autocorrelated_rows():
    visits = np.random.default_rng(0).normal(size=50).repeat(4)
    noise = np.random.default_rng(1).normal(0, 0.1, 200)
    (caution,) = Training.read(pd.DataFrame({"weight": visits + noise})).cautions
    return caution


def too_many_flags():
    return error_of(ps.ChainGraph, [["a"], ["b"]], [True, False, True])


def too_many_graphs():
    return error_of(ps.ChainGraph([[2 * i, 2 * i + 1] for i in range(9)], 0.5).alternatives)


def no_flag():
    features, graph = ps.Gaussian(np.zeros(2), np.eye(2)), ps.ChainGraph([[0, 1]])
    return error_of(ps.Explainer, lambda X: X[:, 0], features, graph)


TRANSLATIONS = {
    free_text: "Leave it out with --columns, make it the --index, use --categorical if",
    identifier: "Leave it out with --columns, make it the --index, or rename it if",
    autocorrelated_rows: "belong together with --clusters.",
    too_many_flags: "a single yes or no for all",
    too_many_graphs: "in --confounding with yes or no",
    no_flag: "pass yes if a hidden cause links its members, no if they interact",
}


@pytest.mark.parametrize("message", TRANSLATIONS, ids=lambda message: message.__name__)
def test_advice_for_python_becomes_advice_for_the_command(message):
    assert TRANSLATIONS[message] in messages.with_option_names(message())


def test_every_translation_applies_to_a_real_message():
    texts = [message() for message in TRANSLATIONS]
    assert [advice for advice in messages._ADVICE if not any(advice in t for t in texts)] == []


@pytest.mark.parametrize("attribute", ["`.noisy`", "`.extrapolation`"])
def test_pointers_to_a_results_attributes_are_dropped(attribute):
    nodes = ast.walk(ast.parse(inspect.getsource(descriptions)))
    texts = [str(node.value) for node in nodes if isinstance(node, ast.Constant)]
    pointers = [text for text in texts if attribute in text]
    assert pointers
    for pointer in pointers:
        assert attribute not in messages.with_option_names(f"A caution. {pointer}")


def test_arguments_become_options_that_exist(capsys):
    with pytest.raises(SystemExit):
        main(["explain", "--help"])
    options = capsys.readouterr().out.replace("[", " ").replace("]", " ").replace(",", " ").split()
    arguments = (messages._SAME_NAME - {"posterior"}) | {*messages._RENAMED, "posterior=False"}
    translated = {messages.with_option_names(f"`{argument}`") for argument in arguments}
    assert translated <= set(options)
