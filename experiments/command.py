"""What every command shares: its parser, its log output and how it fails.

Commands import the library after parsing, so that `--help` answers at once.
"""

import argparse
import logging
import sys
from collections.abc import Callable
from pathlib import Path

from input_pipeline.errors import UserError

Main = Callable[[list[str]], int | None]


def new_parser(name: str, description: str | None) -> argparse.ArgumentParser:
    return argparse.ArgumentParser(
        prog=f"defectseg {name}", description=description, allow_abbrev=False
    )


def add_run_flags(parser: argparse.ArgumentParser) -> None:
    """The flags of a command that opens a trained model."""
    parser.add_argument("--run", type=Path, required=True, help="a run folder, or its model folder")
    parser.add_argument(
        "--models", type=Path, metavar="FILE", help="a Python file that registers your own model"
    )


def run(main: Main, argv: list[str] | None = None) -> None:
    """Runs a command and exits. A user's mistake becomes one message, without a traceback."""
    for package in ("defectseg", "input_pipeline"):
        logger = logging.getLogger(package)
        logger.handlers = [logging.StreamHandler()]
        logger.setLevel(logging.INFO)
        logger.propagate = False
    try:
        sys.exit(main(sys.argv[1:] if argv is None else argv))
    except (UserError, OSError) as error:
        sys.exit(f"error: {error}")
    except KeyboardInterrupt:
        print("Interrupted.", file=sys.stderr)
        sys.exit(130)
