// A planar splat and its gradient, as rasterizer/stages.py lays them out.
#include "rasterizer/cuda/arrays.cuh"
#include "rasterizer/cuda/vector.cuh"

struct alignas(16) PlanarSplat {
  Geometry splat;
  float tilt_x, tilt_y, padding[2];
  Vector normal;
  float unused;
};

struct alignas(16) PlanarGrad {
  float x, y, xx, xy, yy, log_opacity, depth, padding;
  float tilt_x, tilt_y, absgrad, weight;
  Vector normal;
  float unused;
};
