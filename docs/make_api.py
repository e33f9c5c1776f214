"""Write docs/api.md from the docstrings: `python -m docs.make_api`."""

import inspect
import re
import textwrap
from functools import cached_property
from pathlib import Path

import probshap as ps
from probshap import engine, families, plots, sequences
from probshap.effects import Effect
from probshap.formula import FormulaCheck
from probshap.results.base import Result

PAGE = Path(__file__).with_name("api.md")
NOT_CONSTRUCTED = (
    ps.Explanation,
    ps.Counterfactual,
    ps.Interactions,
    ps.Through,
    ps.ReliabilityWarning,
    families.Family,
)


def public_objects():
    found = {f"ps.{name}": getattr(ps, name) for name in ps.__all__}
    found |= {"result.plot": plots.Plots, "result.interactions.plot": plots.InteractionPlots}
    found |= {kind.__name__: kind for kind in (engine.Cost, Effect, FormulaCheck)}
    for module in (families, sequences):
        names = (name for name in module.__all__ if name not in ps.__all__)
        found |= {f"{module.__name__}.{name}": getattr(module, name) for name in names}
    return found


def signature(function):
    parameters = inspect.signature(function).parameters.values()
    bound = 1 if next((p.name for p in parameters), "") in ("self", "cls", "result") else 0
    plain = [p.replace(annotation=p.empty) for p in parameters][bound:]
    return str(inspect.Signature(plain))


def markdown(docstring):
    """A NumPy-style docstring, with its sections as lists and its example as a code block."""
    head, *sections = re.split(r"\n\n(\w[\w ]*)\n-{3,}\n", docstring)
    parts = [head]
    for title, body in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{body}\n```")
        elif entries := re.findall(r"^(\S.*)\n((?:    .*\n?)+)", body, re.MULTILINE):
            items = (f"- `{name}`: {' '.join(text.split())}" for name, text in entries)
            lines = (textwrap.fill(item, 100, subsequent_indent="  ") for item in items)
            parts.append(f"{title}:\n\n" + "\n".join(lines))
        else:
            parts.append(body)
    return "\n\n".join(parts)


def members(kind):
    """Documented methods and properties, without those that only implement an interface."""
    inherited = vars(Result) if Result in kind.__bases__ else {}
    for name, member in {**inherited, **vars(kind)}.items():
        member = getattr(member, "__func__", member)
        if (name.startswith("_") and name != "__call__") or not getattr(member, "__doc__", None):
            continue
        if isinstance(member, property | cached_property):
            yield f"### `.{name}`\n\n{markdown(inspect.getdoc(member))}"
        elif inspect.isfunction(member):
            yield f"### `.{name}{signature(member)}`\n\n{markdown(inspect.getdoc(member))}"


def render():
    parts = ["# API reference", "Made from the docstrings by `python -m docs.make_api`."]
    for name, thing in public_objects().items():
        parts.append(f"## `{name}`")
        made_by_users = "." in name and not name.startswith("result")
        if made_by_users and thing not in NOT_CONSTRUCTED:
            parts.append(f"`{thing.__name__}{signature(thing)}`")
        parts.append(markdown(inspect.getdoc(thing)))
        parts += members(thing) if inspect.isclass(thing) else []
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(render(), encoding="utf-8")
