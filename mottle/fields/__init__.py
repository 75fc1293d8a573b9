"""Neural fields as PyTorch modules: encoders, a fused network and a ray marcher. None needs a compiler.

Each runs in CUDA kernels on a GPU, and also on a CPU. Given float64, each takes its reference in plain PyTorch, which
has derivatives of any order; the kernels have the first.

The names are those of __init__.pyi. Each is imported on first use, so that training need not wait for Numba.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
