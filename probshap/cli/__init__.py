"""The `probshap` command. A subcommand's module is imported only after the options are parsed."""

import warnings
from collections.abc import Sequence
from importlib import import_module

from probshap.cli.arguments import make_parser
from probshap.cli.messages import describe_error, notify, show_warning

__all__ = ["main"]


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status: 0, 2 after an error, or 130 if interrupted."""
    options = None
    try:
        options = make_parser().parse_args(argv)
        command = import_module(f"{__name__}.{options.command}")
        with warnings.catch_warnings():
            warnings.showwarning = show_warning
            command.run(options)
    except KeyboardInterrupt:
        notify("error", "Interrupted.")
        return 130
    except Exception as error:  # The user's own model may raise anything.
        if options is not None and options.traceback:
            raise
        graph_option = "graph" if getattr(options, "graph", None) else "ordering"
        notify("error", describe_error(error, graph_option))
        return 2
    return 0
