"""What NVRTC takes over the kernels that a default run trains and is scored with. It needs no GPU.

python -m benchmarks training compiling [sm_90]
"""

import os
import sys
import tempfile
import time

from mottle.gpu.compiler import compiled
from mottle.rasterizer.cuda import bin, blend, project
from mottle.rasterizer.stages import Options
from mottle.training.cuda import kernels, loss

SOURCES = [
    *(project.project_kernel(16, True, False, sparse=sparse).source for sparse in (False, True)),
    bin.SOURCE,
    *(blend.blend_kernel("blend", 3, depth).source for depth in (False, True)),
    loss.loss_kernel(False).source,
    blend.blend_kernel("blend_grad", 3, False).source,
    kernels.update_source(16, Options(0)),
]

if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as cache:
        os.environ["MOTTLE_CACHE"] = cache
        began = time.process_time()
        for source in SOURCES:
            compiled(source, sys.argv[1] if sys.argv[1:] else "sm_90")
        print(f"{time.process_time() - began:.1f} CPU seconds")
