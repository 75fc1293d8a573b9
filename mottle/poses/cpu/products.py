"""The twin of cuda/products.cu."""

import numpy as np

from mottle.jit import kernel

Array = np.ndarray


@kernel
def sum_products(blocks: Array, first: Array, second: Array, starts: Array, out: Array) -> None:
    """Adds to `out`. Each width has its own loop, which the compiler would not unroll."""
    _, rows, columns = blocks.shape
    for span in range(len(out)):
        total = out[span]
        for term in range(starts[span], starts[span + 1]):
            a, b = blocks[first[term]], blocks[second[term]]
            for i in range(rows):
                if columns == 3:
                    x, y, z = a[i, 0], a[i, 1], a[i, 2]
                    for j in range(rows):
                        total[i, j] += x * b[j, 0] + y * b[j, 1] + z * b[j, 2]
                else:
                    x, y = a[i, 0], a[i, 1] if columns == 2 else 0.0
                    for j in range(rows):
                        total[i, j] += x * b[j, 0] + y * b[j, columns - 1]
