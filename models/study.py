"""What every study provides, and where its data are kept."""

import os
import urllib.request
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import pandas as pd

import probshap as ps
from probshap.common.files import replacing


@dataclass(frozen=True)
class Study:
    """A fitted model, its training features, rows to explain, and the causal assumptions."""

    model: Any
    train: pd.DataFrame
    explain: pd.DataFrame
    graph: ps.ChainGraph


def download(url: str, name: str) -> Path:
    """The file at `url`, fetched once into PROBSHAP_CACHE or else the user's cache folder."""
    folder = Path(os.environ.get("PROBSHAP_CACHE") or Path.home() / ".cache" / "probshap")
    if not (path := folder / name).exists():
        folder.mkdir(parents=True, exist_ok=True)
        try:
            with urllib.request.urlopen(url, timeout=60) as response, replacing(path) as draft:
                draft.write_bytes(response.read())
        except OSError as error:
            raise OSError(
                f"Could not download {url} ({error}). Fetch the data yourself and pass `path`."
            ) from error
    return path
