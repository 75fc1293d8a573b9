"""Imports Open3D, which is an extra, or says how to get it."""

from typing import Any

from mottle.errors import MottleError

# On Linux its wheel links to these even where it opens no window.
SYSTEM_PACKAGES = "libegl1 libgl1 libidn2-0 libudev1 libusb-1.0-0 libx11-6"


def import_open3d(task: str) -> Any:
    """The module. `task` begins the message if it is missing, as in "Meshing"."""
    try:
        import open3d
    except ModuleNotFoundError as error:
        raise MottleError(
            f'{task} needs Open3D. Install it with `pip install "mottle[mesh]"`, or in a clone of Mottle '
            'with `pip install ".[mesh]"`.'
        ) from error
    except (ImportError, OSError) as error:
        raise MottleError(
            f"{task} needs Open3D, which does not load: {error}. On Debian or Ubuntu, install its libraries "
            f"with `sudo apt-get install {SYSTEM_PACKAGES}`."
        ) from error
    return open3d


def quietly(open3d: Any) -> Any:
    """A context in which Open3D keeps its warnings off standard output."""
    return open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error)
