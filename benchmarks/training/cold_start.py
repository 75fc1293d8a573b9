"""What an empty kernel cache costs: the self-test, which runs every stage, without the cache and with it.

python -m benchmarks training cold_start [auto|cpu|cuda]
"""

import os
import subprocess
import sys
import tempfile
import time

if __name__ == "__main__":
    command = [sys.executable, "-m", "mottle", "doctor", "--device", *(sys.argv[1:] or ["auto"])]
    subprocess.run(command, check=True)  # brings Python's own files into memory
    with tempfile.TemporaryDirectory() as cache:
        environment = {
            **os.environ,
            "MOTTLE_CACHE": cache,
            "NUMBA_CACHE_DIR": cache,
            "CUDA_CACHE_DISABLE": "1",
        }
        seconds = []
        for _ in range(2):
            began = time.perf_counter()
            subprocess.run(command, check=True, env=environment, stdout=subprocess.DEVNULL)
            seconds.append(time.perf_counter() - began)
    print(
        f"cold {seconds[0]:.1f} s, warm {seconds[1]:.1f} s: compiling costs {seconds[0] - seconds[1]:.1f} s"
    )
