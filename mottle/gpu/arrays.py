"""Takes other libraries' GPU arrays as tensors, without a copy."""

from types import SimpleNamespace
from typing import Any

import torch

from mottle.errors import InputError

_DEFAULT_STREAM = 1  # as the CUDA Array Interface names it; torch says 0


def shared_tensor(value: Any, name: str) -> Any:
    """A tensor on the memory of anything with `__cuda_array_interface__`; any other value as it is.

    The tensor keeps the array alive. `name` is what messages call it.
    """
    interface = None if isinstance(value, torch.Tensor) else getattr(value, "__cuda_array_interface__", None)
    if interface is None:
        return value
    if not torch.cuda.is_available():
        raise InputError(f"{name} is a GPU array, but PyTorch cannot use a GPU here. Run `mottle doctor`.")
    if interface.get("mask") is not None or any(stride < 0 for stride in interface.get("strides") or ()):
        raise InputError(f"{name} is masked or reversed, which a tensor cannot be; pass a plain copy.")
    pointer = interface["data"][0]
    # Torch refuses read-only memory, but nothing writes to what is drawn.
    holder = SimpleNamespace(array=value, __cuda_array_interface__={**interface, "data": (pointer, False)})
    try:
        tensor = torch.as_tensor(holder)
    except (TypeError, ValueError, RuntimeError) as error:
        raise InputError(f"{name} cannot be read as a tensor ({error}); pass a float32 array.") from error
    if pointer:  # an empty array has none
        _make_ready(name, pointer, interface.get("stream"), tensor.device)
    return tensor


def _make_ready(name: str, pointer: int, stream: int | None, device: torch.device) -> None:
    """Check that torch's context can read the memory, and wait for the stream that fills it."""
    from cuda.bindings import driver

    from mottle.gpu.driver_launcher import checked, primary_context

    attribute = driver.CUpointer_attribute.CU_POINTER_ATTRIBUTE_CONTEXT
    failed, context = driver.cuPointerGetAttribute(attribute, pointer)
    if not failed and int(context) not in (0, int(primary_context(device.index))):  # pools have none
        raise InputError(
            f"{name} belongs to another CUDA context than PyTorch's. Make it in the device's primary context: "
            "import pycuda.autoprimaryctx, and not pycuda.autoinit."
        )
    if stream is not None and stream != (torch.cuda.current_stream(device).cuda_stream or _DEFAULT_STREAM):
        checked(driver.cuStreamSynchronize(stream))
