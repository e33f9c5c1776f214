"""The `probshap` command."""

import warnings
from collections.abc import Sequence

from probshap.cli.arguments import make_parser
from probshap.cli.demo import demo
from probshap.cli.explain import explain
from probshap.cli.messages import describe_error, say, show_warning

__all__ = ["main"]

_COMMANDS = {"explain": explain, "demo": demo}


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 0, 2 after an error, or 130 if interrupted."""
    options = None
    try:
        options = make_parser().parse_args(argv)
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            _COMMANDS[options.command](options)
    except KeyboardInterrupt:
        say("error", "Interrupted.")
        return 130
    except Exception as error:  # The user's own model may raise anything.
        if options is not None and options.traceback:
            raise
        say("error", describe_error(error))
        return 2
    return 0
