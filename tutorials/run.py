"""Run tutorials: `python -m tutorials.run [--update] [names]`.

A page's `python` blocks run in order as one script. What a block prints stands in a `text` block
right after it, and what it saves under `images/` is shown by a Markdown link. Without `--update`,
the command fails if a page shows anything else than it prints, beyond numerical error.
"""

import argparse
import contextlib
import io
import os
import re
import sys
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any
from unittest import mock

from matplotlib import pyplot
from PIL import Image

from tutorials.compare import differences

FOLDER = Path(__file__).resolve().parent
PAGES = {page.stem: page for page in sorted(FOLDER.glob("*.md")) if page.stem != "README"}

BLOCK = re.compile(r"^```python\n(?P<code>.*?)^```\n(?P<shown>\s*```text\n.*?^```\n)?", re.M | re.S)
LINK = re.compile(r"!\[[^\]]*\]\(images/([^)]+)\)")


@dataclass(frozen=True)
class Run:
    """The page with fresh outputs, the pictures that it saved, and its variables at the end."""

    text: str
    pictures: dict[str, bytes]
    variables: dict[str, Any]


def run(page: Path) -> Run:
    text = page.read_text(encoding="utf-8")
    variables: dict[str, Any] = {"__name__": "__main__"}

    def execute(block: re.Match[str]) -> str:
        padding = "\n" * text.count("\n", 0, block.start("code"))  # Tracebacks name page lines.
        with contextlib.redirect_stdout(io.StringIO()) as output:
            exec(compile(padding + block["code"], page, "exec"), variables)
        pyplot.close("all")
        printed = "\n".join(map(str.rstrip, output.getvalue().rstrip().splitlines()))
        shown = f"\n```text\n{printed}\n```\n" if printed else ""
        return f"```python\n{block['code']}```\n{shown}"

    with _scratch() as images:
        fresh = BLOCK.sub(execute, text)
        return Run(fresh, {path.name: path.read_bytes() for path in images.iterdir()}, variables)


def outputs(text: str) -> list[str]:
    """What a page shows after each of its Python blocks."""
    return ["\n".join(shown.strip().splitlines()[1:-1]) for _, shown in BLOCK.findall(text)]


def stale_outputs(page: Path, done: Run) -> list[str]:
    """A message for each place where the page shows something else than the run printed."""
    pairs = zip(outputs(page.read_text(encoding="utf-8")), outputs(done.text), strict=True)
    return [message for shown, printed in pairs for message in differences(shown, printed)]


def update(page: Path, done: Run) -> None:
    """Write the outputs into the page, and its pictures with a palette to keep them small."""
    page.write_text(done.text, encoding="utf-8")
    for name, content in done.pictures.items():
        picture = Image.open(io.BytesIO(content)).convert("RGB")
        picture = picture.quantize(256, Image.Quantize.MAXCOVERAGE, dither=Image.Dither.NONE)
        picture.save(FOLDER / "images" / name, optimize=True)


@contextlib.contextmanager
def _scratch() -> Iterator[Path]:
    """Work in a new folder, from which the repository and its data are still found."""
    data = os.environ.get("PROBSHAP_DATA")
    with (
        mock.patch.dict(os.environ, {"PROBSHAP_DATA": os.path.abspath(data)} if data else {}),
        mock.patch.object(sys, "path", [str(FOLDER.parent), *sys.path]),
        TemporaryDirectory() as folder,
        contextlib.chdir(folder),
    ):
        pyplot.switch_backend("agg")
        (images := Path(folder, "images")).mkdir()
        yield images


def main() -> int:
    parser = argparse.ArgumentParser(prog="python -m tutorials.run", description="Run tutorials.")
    parser.add_argument("names", nargs="*", choices=list(PAGES), help="default: all")
    parser.add_argument("--update", action="store_true", help="rewrite outputs and pictures")
    options = parser.parse_args()
    failed = False
    for name in options.names or PAGES:
        done = run(PAGES[name])
        stale = stale_outputs(PAGES[name], done)
        if options.update:
            update(PAGES[name], done)
        verdict = "updated" if options.update else "out of date" if stale else "ran as shown"
        print(f"{name}: {verdict}", *stale, sep="\n", flush=True)
        failed |= bool(stale) and not options.update
    return int(failed)


if __name__ == "__main__":
    sys.exit(main())
