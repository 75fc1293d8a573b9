// A photo as the loss reads it. training/problem.py describes the layers.
#include "gpu/primitives.cuh"

struct Pixels {
  const unsigned char *color, *alpha, *keep;  // the last two may be null

  // As if the photo began at that pixel and channel.
  __device__ Pixels from(i64 pixel, int channel) const {
    return {settled(color + 3 * pixel + channel), alpha ? alpha + pixel : nullptr,
            keep ? keep + pixel : nullptr};
  }
};

struct Wanted {
  Pixels pixels;
  float background_change[3];  // the step's background minus the one that `color` is over
  float ssim_weight;           // the rest of the loss is L1
};
