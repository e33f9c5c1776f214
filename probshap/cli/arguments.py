"""The command's options. This module imports only the standard library, so `--help` is quick."""

import argparse
import codecs
import re
import sys
from collections.abc import Callable
from importlib.metadata import version
from pathlib import Path
from typing import NoReturn

MISSING = ("NA", "N/A", "n/a", "#N/A", "<NA>", "NaN", "nan", "NULL", "null", "None")

_BOOLEANS = {"yes": True, "true": True, "no": False, "false": False}
_EXAMPLE = """example:
  probshap explain --model model.json --train train.csv --rows explain.csv --index date \\
      --ordering "trend > cosyear, sinyear > temp, atemp, windspeed, hum" \\
      --confounding no,yes,no --out study/"""


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        raise ValueError(f"{message[:1].upper()}{message[1:]}. See `{self.prog} --help`.")


def make_parser() -> argparse.ArgumentParser:
    parser = _Parser(prog="probshap", description="Causal Shapley values with a posterior.")
    parser.add_argument("--version", action="version", version=f"probshap {version('probshap')}")
    commands = parser.add_subparsers(dest="command", required=True, metavar="{explain,demo}")
    explain = commands.add_parser(
        "explain",
        help="explain a model's predictions for the rows of a table",
        description="Explain a model's predictions, and write values.csv, result.nc and "
        "report.html to a folder.",
        epilog=_EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    for title, add_options in _SECTIONS.items():
        add_options(explain.add_argument_group(title).add_argument)
    about = "train a model on scikit-learn's diabetes table and explain it"
    demo = commands.add_parser("demo", help=about, description=about)
    demo.add_argument(
        "--out", type=Path, default="probshap-demo", metavar="FOLDER", help="default: %(default)s"
    )
    _common_options(demo.add_argument)
    return parser


type AddArgument = Callable[..., object]


def _inputs(add: AddArgument) -> None:
    add("--model", required=True, help="an XGBoost or LightGBM model file, or module:name")
    table = {"required": True, "type": Path, "metavar": "TABLE"}
    add("--train", **table, help="the training features: CSV, Excel or Parquet")
    add("--rows", **table, help="the rows to explain")
    add(
        "--reference",
        type=Path,
        metavar="TABLE",
        help="explain the difference from this row, or from this group of rows",
    )
    add("--index", metavar="NAME", help="the column that labels the rows (default: 0, 1, 2, ...)")
    listed = {"type": names, "metavar": "NAMES", "action": "extend", "default": []}
    add("--columns", **listed, help="the features (default: the model's and the graph's)")
    add("--categorical", **listed, help="columns of categories, if they are not recognised as such")
    add("--weights", metavar="NAME", help="the training table's column of sampling weights")
    add("--clusters", metavar="NAME", help="the column of cluster labels, such as patients")


def _assumptions(add: AddArgument) -> None:
    kinds = ["causal", "conditional", "marginal"]
    add("--kind", choices=kinds, default="causal", help="causal (default) needs a graph")
    add("--ordering", type=ordering, help='causes before effects, as in "age, sex > bmi > sugar"')
    add(
        "--confounding",
        type=confounding,
        metavar="FLAGS",
        help="for each step of the ordering: yes (a hidden cause links its members), no (they "
        "interact) or a probability",
    )
    add("--graph", type=Path, metavar="FILE", help="an edge list or DOT file, for a sparse graph")
    add(
        "--undirected",
        choices=["interaction", "confounding", "unknown"],
        help="what the undirected edges of --graph mean",
    )
    add("--asymmetric", action="store_true", help="use only orders that respect the graph")
    add(
        "--groups",
        type=group,
        nargs="+",
        action="extend",
        default=[],
        metavar="GROUP",
        help='columns to explain together, as in "season = cosyear, sinyear"',
    )
    add("--family", metavar="NAME", help="the feature model, such as gaussian (default: auto)")


def _quantity(add: AddArgument) -> None:
    add("--output", metavar="LABEL", help="the class or output to explain")
    add("--scale", choices=["probability", "log_odds", "log"], help="applied before averaging")
    add("--link", choices=["logit"], help="applied after averaging")
    add("--label", metavar="TEXT", help='its name in the results, such as "log hazard"')
    add("--exposure", metavar="NAME", help="a count model's column of exposures, or a number")
    add("--offset", metavar="NAME", help="the column to add to the model's margin, or a number")
    add("--times", type=float, nargs="+", metavar="TIME", help="explain survival at these times")


def _effort(add: AddArgument) -> None:
    on_or_off = argparse.BooleanOptionalAction
    add("--posterior", action=on_or_off, default=True, help="intervals, or one plug-in estimate")
    add("--draws", type=int, metavar="N", help="posterior draws (default: 100)")
    add("--samples", type=int, metavar="N", help="Monte Carlo samples per coalition and draw")
    add("--max-coalitions", type=int, metavar="N", help="the most coalitions to evaluate")
    add("--tolerance", type=float, metavar="SHARE", help="work until numerical error is this small")
    add("--seed", type=int, default=0, metavar="N", help="default: 0")
    add("--cost", action="store_true", help="only estimate the time and memory")
    add("--checkpoint", type=Path, metavar="FOLDER", help="save finished rows, to resume later")


def _tables(add: AddArgument) -> None:
    per_table = {"nargs": "+", "metavar": "CHAR"}
    add(
        "--separator",
        **per_table,
        type=character,
        help="the character between fields, or tab or space",
    )
    add("--decimal", **per_table, choices=[".", ","], help="the decimal mark")
    add("--thousands", **per_table, type=character, help="the mark between thousands")
    add("--encoding", nargs="+", type=encoding, metavar="NAME", help="such as cp1250")
    add("--skip-rows", nargs="+", type=count, metavar="N", help="lines above the column names")
    add("--sheet", nargs="+", metavar="NAME", help="a workbook's sheet")
    add(
        "--missing",
        nargs="*",
        metavar="TEXT",
        help=f"what marks a missing cell, besides a blank (default: {' '.join(MISSING)})",
    )


def _results(add: AddArgument) -> None:
    add("--out", required=True, type=Path, metavar="FOLDER", help="where to write the study")
    add("--decompose", action="store_true", help="split values into direct and indirect parts")
    add(
        "--through",
        type=mediators,
        action="extend",
        default=[],
        metavar="MEDIATORS",
        help="write the parts of the values that pass through each mediator to through.csv, as in "
        '"bmi, sugar" or "blood = sugar, iron"; may be repeated',
    )
    add("--interactions", action="store_true", help="write each pair's value to interactions.csv")
    add("--sensitivity", action="store_true", help="also try other causal assumptions")
    add("--by", metavar="NAME", help="compare the groups in this column of --rows")
    add("--prob", type=float, default=0.95, help="each interval's probability (default: 0.95)")
    add("--title", help="the report's heading")
    add(
        "--report-rows",
        nargs="*",
        metavar="LABEL",
        help="show these rows in the report, or all if none is named (default: averages only)",
    )
    _common_options(add)


def _common_options(add: AddArgument) -> None:
    add("--overwrite", action="store_true", help="replace an earlier study in the folder")
    add(
        "--progress",
        action=argparse.BooleanOptionalAction,
        default=None if sys.stderr.isatty() else False,
        help="a progress bar (default: in a terminal, after two seconds)",
    )
    add("--traceback", action="store_true", help="show where an error came from")


_SECTIONS = {
    "inputs": _inputs,
    "assumptions": _assumptions,
    "the quantity to explain": _quantity,
    "effort": _effort,
    "tables (rarely needed; one value, or two for --train and --rows)": _tables,
    "results": _results,
}


def names(text: str) -> list[str]:
    """Split a list of names at commas."""
    found = [
        part.strip().removeprefix('"').removesuffix('"') for part in split_outside_quotes(text, ",")
    ]
    if not all(found):
        raise argparse.ArgumentTypeError(f"a name is missing in {text!r}")
    return found


def ordering(text: str) -> list[list[str]]:
    steps = split_outside_quotes(text, "-?>")
    if not all(step.strip() for step in steps):
        raise argparse.ArgumentTypeError(f"a step is empty in {text!r}")
    return [names(step) for step in steps]


def group(text: str) -> tuple[str, list[str]]:
    parts = split_outside_quotes(text, "=")
    if len(parts) != 2 or len(names(parts[0])) != 1:
        raise argparse.ArgumentTypeError(f"{text!r} is not like 'season = cosyear, sinyear'")
    return names(parts[0])[0], names(parts[1])


def mediators(text: str) -> list[tuple[str, list[str]]]:
    """Each mediator's name and members: one for `blood = sugar, iron`, two for `sugar, iron`."""
    if len(split_outside_quotes(text, "=")) > 1:
        return [group(text)]
    return [(name, [name]) for name in names(text)]


def confounding(text: str) -> bool | float | list[bool | float]:
    try:
        flags = [
            _BOOLEANS[word] if word in _BOOLEANS else float(word) for word in names(text.lower())
        ]
    except ValueError:
        raise argparse.ArgumentTypeError(
            f"{text!r} must be yes, no or a probability for each step, as in no,yes,0.5"
        ) from None
    return flags if len(flags) > 1 else flags[0]


def character(text: str) -> str:
    text = {"tab": "\t", r"\t": "\t", "space": " "}.get(text, text)
    if len(text) != 1:
        raise argparse.ArgumentTypeError(f"{text!r} must be one character, 'tab' or 'space'")
    return text


def encoding(text: str) -> str:
    try:
        return codecs.lookup(text).name
    except LookupError:
        raise argparse.ArgumentTypeError(f"{text!r} is unknown; try cp1252 or utf-16") from None


def count(text: str) -> int:
    if not text.isdecimal():
        raise argparse.ArgumentTypeError(f"{text!r} must be a number of lines")
    return int(text)


def split_outside_quotes(text: str, mark: str) -> list[str]:
    """Split at each mark that is outside double quotes."""
    return re.split(mark + r'(?=(?:[^"]*"[^"]*")*[^"]*$)', text)
