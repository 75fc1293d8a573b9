"""Imports Open3D, which is an extra, or says how to get it."""

import platform
from typing import Any

from mottle.errors import MottleError

# On Linux its wheel links to these even where it opens no window.
SYSTEM_PACKAGES = "libegl1 libgl1 libidn2-0 libudev1 libusb-1.0-0 libx11-6"
_REMEDIES = {
    "Linux": f"On Debian or Ubuntu, install its libraries with `sudo apt-get install {SYSTEM_PACKAGES}`.",
    "Darwin": "Install the library that it links to with Homebrew: `brew install libusb`.",
    "Windows": "Install Microsoft's Visual C++ runtime with `winget install Microsoft.VCRedist.2015+.x64`.",
}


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
        remedy = _REMEDIES.get(platform.system(), "Install the library that is named there.")
        raise MottleError(f"{task} needs Open3D, which does not load: {error}. {remedy}") from error
    return open3d


def quietly(open3d: Any) -> Any:
    """A context in which Open3D keeps its warnings off standard output."""
    return open3d.utility.VerbosityContextManager(open3d.utility.VerbosityLevel.Error)
