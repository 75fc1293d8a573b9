"""Compiles CUDA source with NVRTC, which needs neither a toolkit nor a GPU, and keeps the result on disk."""

import hashlib
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from mottle import files
from mottle.errors import DeviceError, InputError
from mottle.gpu.source import Source

OLDEST_ARCHITECTURE = 75

# Division and square root to 2 ulp, and denormals as zero; everything else is IEEE.
_OPTIONS = ("--std=c++17", "-default-device", "--ftz=true", "--prec-div=false", "--prec-sqrt=false")
_DIGEST_BYTES = hashlib.sha256().digest_size


def cache_folder() -> Path:
    return files.cache_folder() / "kernels"


def compiled(source: Source, target: str) -> bytes:
    """Machine code for a target such as "sm_90", or PTX for one such as "compute_90".

    Processes share the cache without locks: an entry appears by an atomic rename and begins with
    its own checksum, so the worst that a race or a damaged file costs is a second compilation.
    """
    text = source.text()
    key = hashlib.sha256(repr((text, target, _OPTIONS, nvrtc_version())).encode()).hexdigest()[:32]
    path = cache_folder() / f"{source.name}-{target}-{key}.bin"
    with suppress(OSError):
        entry = path.read_bytes()
        if hashlib.sha256(entry[_DIGEST_BYTES:]).digest() == entry[:_DIGEST_BYTES]:
            return entry[_DIGEST_BYTES:]
    image = _compile(text, source.name, target)
    with suppress(InputError):  # a read-only cache costs only time
        files.write_bytes(path, hashlib.sha256(image).digest() + image)
    return image


def target_for(architecture: int) -> str:
    """The best target for a card: its own, or PTX for the driver to finish if NVRTC predates the card."""
    known = [
        each for each in _call("nvrtcGetSupportedArchs")[0] if OLDEST_ARCHITECTURE <= each <= architecture
    ]
    if not known:
        raise DeviceError(too_old("This GPU", architecture))
    return f"sm_{architecture}" if architecture in known else f"compute_{max(known)}"


def too_old(card: str, architecture: int) -> str:
    return (
        f"{card} has compute capability {architecture / 10}, and Mottle needs "
        f"{OLDEST_ARCHITECTURE / 10} (GTX 16, RTX 20) or newer. Use --device cpu."
    )


@cache
def nvrtc_version() -> tuple[int, int]:
    try:
        major, minor = _call("nvrtcVersion")
    except Exception as error:  # the loader's exception types differ between releases
        raise DeviceError(
            f"The CUDA kernel compiler (NVRTC) could not be loaded: {str(error).splitlines()[0]} "
            "Install it with `pip install cuda-bindings nvidia-cuda-nvrtc`, or use --device cpu."
        ) from error
    return major, minor


def _compile(text: str, name: str, target: str) -> bytes:
    from cuda.bindings import nvrtc

    (program,) = _call("nvrtcCreateProgram", text.encode(), f"{name}.cu".encode(), 0, [], [])
    try:
        options = [option.encode() for option in (*_OPTIONS, f"--gpu-architecture={target}")]
        (status,) = nvrtc.nvrtcCompileProgram(program, len(options), options)
        if status:
            log = _fetch(program, "ProgramLog").rstrip(b"\0").decode(errors="replace")
            raise DeviceError(f"NVRTC could not compile {name}.cu for {target}:\n{log}")
        return _fetch(program, "CUBIN" if target.startswith("sm_") else "PTX")
    finally:
        nvrtc.nvrtcDestroyProgram(program)


def _fetch(program: Any, what: str) -> bytes:
    buffer = bytearray(_call(f"nvrtcGet{what}Size", program)[0])
    _call(f"nvrtcGet{what}", program, buffer)
    return bytes(buffer)


def _call(function: str, *arguments: Any) -> list[Any]:
    from cuda.bindings import nvrtc

    status, *results = getattr(nvrtc, function)(*arguments)
    if status:
        raise DeviceError(f"{function} failed with {status.name}. Run `mottle doctor`.")
    return results
