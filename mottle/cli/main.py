"""The `mottle` program: picks the command, and turns a user's mistake into one message."""

import os
import sys
from collections.abc import Sequence
from importlib import import_module

import tyro

from mottle.errors import MottleError

# Each is a module of this package with a function `command`, whose signature and docstring are its help.
# Those modules import torch and other heavy packages inside the function.
COMMANDS = (
    "demo",
    "train",
    "poses",
    "eval",
    "info",
    "view",
    "render",
    "export",
    "compress",
    "mesh",
    "image",
    "doctor",
)


def main(arguments: Sequence[str] | None = None) -> None:
    # Read when torch is imported. Its idle threads would otherwise spin on the cores that our kernels need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    arguments = list(sys.argv[1:] if arguments is None else arguments) or ["--help"]
    names = arguments[:1] if arguments[0] in COMMANDS else COMMANDS
    try:
        tyro.extras.subcommand_cli_from_dict(
            {name: import_module(f"mottle.cli.{name}").command for name in names},
            prog="mottle",
            description="Turn photos into a Gaussian-splat scene, look at it and share it.",
            args=arguments,
            config=(tyro.conf.OmitArgPrefixes, tyro.conf.FlagCreatePairsOff),
        )
        sys.stdout.flush()  # here, where a closed pipe can still be answered
    except BrokenPipeError:  # the reader has had enough, as `head` does
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes once more on leaving
        sys.exit(141)
    except MottleError as error:
        print(f"mottle: {error}", file=sys.stderr)
        sys.exit(2)
    except KeyboardInterrupt:
        print("mottle: interrupted", file=sys.stderr)
        sys.exit(130)
