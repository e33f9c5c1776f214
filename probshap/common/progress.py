"""Progress bars, in one style for the whole package."""

import sys

from tqdm.auto import tqdm

_QUIET_SECONDS = 2.0


def progress_bar(label: str, unit: str, progress: bool | None, **options: object) -> tqdm:
    """A bar that `progress` shows or hides. With None, it appears after two seconds."""
    return tqdm(
        desc=label,
        unit=f" {unit}",
        disable=progress is False,
        delay=0 if progress else _QUIET_SECONDS,
        mininterval=0.2 if on_terminal() else _QUIET_SECONDS,
        smoothing=0.05,
        leave=False,
        **options,
    )


def on_terminal() -> bool:
    return bool(sys.stderr and sys.stderr.isatty())
