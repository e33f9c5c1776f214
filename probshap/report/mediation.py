"""The report's section on the parts that pass through mediators."""

from collections.abc import Iterator

import numpy as np

from probshap.plots import Plots
from probshap.report import elements, findings
from probshap.report.elements import Element
from probshap.results import Explanation, averages, descriptions, tables, words
from probshap.results.sampling import Sampling

_MOST_GRAPHS = 3


def introduction(result: Explanation) -> Iterator[Element]:
    yield elements.paragraph(
        "The part of a feature's value that passes through a mediator is what the feature "
        f"contributes by changing that mediator. {descriptions.MEDIATION} A part can exceed the "
        "whole value, where another path has the opposite sign."
    )
    yield elements.bullets(
        f"{words.quoted(name)} stands for {words.series(map(words.quoted, columns), 100)}."
        for name, columns in result.mediators.items()
        if columns != [name]
    )


def of_output(one: Explanation, prob: float, sampling: Sampling) -> Iterator[Element]:
    """The largest part through each mediator, the matrix of all parts, and parts on the graph."""
    whole, zero = averages.average(one, sampling).mean, tables.rounding(one).mean()
    sentences, active = [], []
    for mediator, part in one.through.items():
        sizes, name = averages.average(part, sampling), words.quoted(mediator)
        j = int(np.argmax(sizes.mean))
        if sizes.mean[j] <= zero:
            sentences.append(f"No feature acts through {name}.")
            continue
        active.append(mediator)
        figure = findings.with_interval(findings.figures(sizes, prob)[j], prob)
        sentences.append(
            f"The largest part through {name} is that of {words.quoted(one.feature_names[j])}: "
            f"its mean absolute value is {figure}, against {words.number(whole[j])} for that "
            "feature's whole value."
        )
    yield elements.bullets(sentences)
    options = sampling.arguments | {"prob": prob}
    if active:
        yield elements.picture("Parts through each mediator", Plots(one).through, **options)
    if one.settings.get("graph"):
        for mediator in active[:_MOST_GRAPHS]:
            label = f"Parts through {words.label(mediator)}, on the graph"
            yield elements.picture(label, Plots(one).graph, through=mediator, **options)
