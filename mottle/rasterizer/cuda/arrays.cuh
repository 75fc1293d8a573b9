// The arrays that pass between stages, as rasterizer/stages.py lays them out.
#include "gpu/primitives.cuh"

constexpr float kLn2 = 0.6931471805599453f;
// A splat's bounds are widened by this much of u^2 + v^2, so that rounding never culls a pixel it shows in.
constexpr float kReachMargin = 0.01f;

struct alignas(8) Span {
  int first, end;

  __device__ int size() const { return end - first; }
};

// Sizes. The numbers are those of the buffers and grids; `live`, if given, holds smaller ones in device
// memory, so that a recorded launch can serve any count and any image up to that size.
struct Extent {
  const int* live;
  i64 max_rows, max_width, max_height;

  __device__ int rows() const { return live ? live[0] : int(max_rows); }
  __device__ int width() const { return live ? live[1] : int(max_width); }
  __device__ int height() const { return live ? live[2] : int(max_height); }
};

struct alignas(16) View {
  float rotation[3][3], translation[3], position[3];
  float fx, fy, cx, cy, width, height, near, gain[3], time, orthographic, unused;
};

struct alignas(16) Geometry {
  float x, y, u_dx, u_dy, v_dy, opacity, depth;
  float reach;  // log2(opacity / kMinAlpha): the splat shows where u^2 + v^2 <= reach

  __device__ bool drawn() const { return depth > 0; }

  // Whether it shows in a square of kSide pixels whose middle is (dx, dy) from its centre. u^2 + v^2 is
  // convex, so over the square it is least on one of the two edges that face the splat.
  template <int kSide>
  __device__ bool reaches(float dx, float dy) const {
    auto within = [](float offset, float middle) {
      return clamp(offset, middle - (kSide - 1) / 2.f, middle + (kSide - 1) / 2.f);
    };
    auto distance2 = [this](float x, float y) {
      float u = u_dx * x + u_dy * y, v = v_dy * y;
      return u * u + v * v;
    };
    float near_x = within(0, dx), near_y = within(0, dy);
    float best_x = within(-u_dy * near_y * fast_reciprocal(u_dx), dx);
    float best_y = within(-u_dx * u_dy * near_x * fast_reciprocal(u_dy * u_dy + v_dy * v_dy), dy);
    return fminf(distance2(best_x, near_y), distance2(near_x, best_y)) <= reach + kReachMargin;
  }
};

struct alignas(16) GeometryGrad {
  float x, y, cov_xx, cov_xy, cov_yy, log_opacity;
  float depth_or_absgrad;  // the gradient of depth when that is drawn, or else the statistic `absgrad`
  float weight;         // the statistic
};

enum Column { kMeans, kScales, kRotations, kOpacities, kHarmonics, kMotion, kColumns };

struct Columns {
  float* of[kColumns];
};
