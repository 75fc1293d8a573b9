// Copies a few words to or from pinned host memory. In a recorded graph this is sooner done than a copy by
// the driver, which another engine of the card would carry out.
#include "gpu/primitives.cuh"

// One warp.
extern "C" __global__ void copy_words(const u32* from, u32* to, int count) {
  for (int i = threadIdx.x; i < count; i += kWarp) to[i] = from[i];
}
