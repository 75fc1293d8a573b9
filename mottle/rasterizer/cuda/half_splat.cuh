// A splat on the viewing path.
#include "gpu/halves.cuh"
#include "rasterizer/cuda/arrays.cuh"

// Coverage is kept over kCap, so that saturating it at 1 is the cap, and colours are times kCap.
constexpr float kCap = 0.990234375f;  // the half nearest to kMaxAlpha
constexpr float kLog2Cap = -0.0141580f;

// A `Geometry` with its colour in place of the two values that neither binning nor blending reads.
struct alignas(16) HalfSplat {
  float x, y, u_dx, u_dy, v_dy;
  Halves red_and_green, zero_and_blue;
  float reach;
};
static_assert(sizeof(HalfSplat) == sizeof(Geometry), "binning takes one for the other");
