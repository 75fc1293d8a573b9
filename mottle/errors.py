"""Failures that are the user's to fix. The command line prints them without a traceback."""


class MottleError(Exception):
    """A failure whose message names the cause and the remedy."""


class InputError(MottleError, ValueError):
    """A file, an option or an argument is not usable as given."""


class DeviceError(MottleError, RuntimeError):
    """The GPU, its driver or the kernel compiler cannot do what was asked."""
