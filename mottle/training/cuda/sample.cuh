// Settings: kLayered (photos may have alpha and masks).
#include "training/cuda/photo.cuh"

// One value of the image and of the photo, as `comparable` in metrics/images.py makes them.
struct Sample {
  float drawn, wanted;
  bool has_gradient;

  template <class Index>
  __device__ Sample(const float* __restrict__ image, const Pixels& photo, float background_change,
                    bool inside, Index pixel, int channel) {
    if (kLayered && inside && photo.keep) inside = photo.keep[pixel];
    drawn = load_if(inside, image + 3 * pixel + channel);
    wanted = __fmul_rn(load_if(inside, photo.color + 3 * pixel + channel),
                       1 / 255.f);  // unfused: white must be exactly 1
    if (kLayered && inside && photo.alpha) wanted += (255 - photo.alpha[pixel]) * (background_change / 255);
    bool clipped = wanted >= 1 && drawn > 1;
    drawn = clipped ? 1 : drawn;
    has_gradient = inside && !clipped;
  }
};
