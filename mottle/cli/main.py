"""The `mottle` program: picks the command, and turns a user's mistake into one message."""

import os
import sys
from collections.abc import Sequence

from mottle.cli.parsing import parse
from mottle.cli.signals import BROKEN_PIPE, Terminated, unwinding_on_signals
from mottle.cli.starting import end_quickly
from mottle.cli.streams import guarded_streams, output_failure
from mottle.errors import MottleError


def main(arguments: Sequence[str] | None = None) -> None:
    # Read when torch is imported. Its idle threads would otherwise spin on the cores that our kernels need.
    os.environ.setdefault("OMP_WAIT_POLICY", "PASSIVE")
    with guarded_streams():
        status, message = _outcome(sys.argv[1:] if arguments is None else arguments)
        if message:
            print(f"mottle: {message}", file=sys.stderr)
    if arguments is None:  # the process ends here
        end_quickly(main, status)
    if status:
        sys.exit(status)


def _outcome(arguments: Sequence[str]) -> tuple[int, str]:
    """Runs the command. Returns the exit status, and what is left to say."""
    try:
        with unwinding_on_signals():
            parse(arguments)()
    except MottleError as error:
        return 2, str(error)
    except KeyboardInterrupt:
        return 130, "interrupted"
    except Terminated as stop:
        return 128 + stop.number, "terminated"
    except (MemoryError, RuntimeError, OSError) as error:
        from mottle.gpu.memory import is_out_of_memory

        if is_out_of_memory(error):
            remedy = (
                "Close other programs, make the scene or the pictures smaller, or choose another --device."
            )
            return 2, f"Memory ran out. {remedy}"
        if isinstance(error, OSError) and error.filename:
            return 2, f"Cannot use {error.filename}: {error.strerror}. Check the path and its permissions."
        raise
    if isinstance(failure := output_failure(), BrokenPipeError):
        return 128 + BROKEN_PIPE, ""
    if failure:
        return 2, f"The command finished, but cannot write to standard output: {failure.strerror or failure}."
    return 0, ""
