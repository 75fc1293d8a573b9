// How a splat changes with its Gaussian: the forward derivative of projection.cuh and of the colour.
// rasterizer/jacobian.py explains the polynomial.
#include "rasterizer/cuda/gradient_sink.cuh"

static_assert(kEncoded && !kAntialiased && !kMoves, "only what training draws has a forward derivative");

constexpr int kShDegree = (kCoefficients > 1) + (kCoefficients > 4) + (kCoefficients > 9);

struct ShapeChange {  // of the stored values
  Vector mean, scale;
  Floats<4> rotation;
  float opacity;
};

// The coefficients of 1, u, v, u^2, u v and v^2 in the change of log(alpha).
__device__ inline Floats<6> log_alpha_change(const Projection& p, const Geometry& g, const View& view,
                                             const ShapeChange& change) {
  Vector point = p.camera.times(change.mean);
  float inverse_depth = 1 / p.point.z, receding = point.z * inverse_depth;
  float x = view.fx * inverse_depth * (point.x - p.point.x * receding);
  float y = view.fy * inverse_depth * (point.y - p.point.y * receding);

  const float* q = change.rotation.at;
  Vector imaginary = {p.unit.x, p.unit.y, p.unit.z}, moved = vector_at(q + 1);
  Vector turn = 2 * p.inverse_length * (p.unit.w * moved - q[0] * imaginary - cross(imaginary, moved));
  Vector forward = inverse_depth * p.rotation.transposed_times(p.camera.row2);
  auto change_of = [&](Vector axes, Vector local, float anchor) {
    return (cross(local, turn) - anchor * forward) * p.scale + axes * change.scale - receding * axes;
  };
  Vector axes_x = change_of(p.axes_x, p.local_x, p.anchored_x ? 0 : x);
  Vector axes_y = change_of(p.axes_y, p.local_y, p.anchored_y ? 0 : y);

  // The inverse covariance times the pixel's offset is (a u, b u + c v).
  float a = 2 * kLn2 * g.u_dx, b = 2 * kLn2 * g.u_dy, c = 2 * kLn2 * g.v_dy;
  Vector u = a * p.axes_x + b * p.axes_y, v = c * p.axes_y, du = a * axes_x + b * axes_y, dv = c * axes_y;
  return {{(1 - p.plain_opacity) * change.opacity, a * x + b * y, c * y, dot(u, du), dot(u, dv) + dot(v, du),
           dot(v, dv)}};
}

struct Shading {
  Vector direction, gain;  // the gain is zero in channels that were clamped
  float inverse_length;
  Floats<16> basis;

  __device__ Shading(Vector mean, const View& view, Floats<4> color) {
    Vector ray = mean - vector_at(view.position);
    inverse_length = rsqrtf(dot(ray, ray));
    direction = inverse_length * ray;
    basis = sh_basis(direction, kShDegree);
    gain = unclamped_part(color, {{view.gain[0], view.gain[1], view.gain[2], 0}});
  }

  __device__ Vector by_harmonics(const float* __restrict__ change, i64 row) const {
    float color[3] = {};
    for_each_sh_value(change, row,
                      [&](int k, int channel, float value) { color[channel] += basis.at[k] * value; });
    return gain * vector_at(color);
  }

  // A row for each channel: moving a Gaussian turns the ray along which it is seen.
  __device__ Matrix by_mean(const float* __restrict__ sh, i64 row) const {
    if constexpr (kShDegree == 0) return {};
    float values[3][16] = {};
    for_each_sh_value(sh, row, [&](int k, int channel, float value) { values[channel][k] = value; });
    auto of = [&](int channel, float its_gain) {
      Vector free = sh_basis_grad(direction, kShDegree, values[channel]);
      return its_gain * inverse_length * (free - dot(free, direction) * direction);
    };
    return {of(0, gain.x), of(1, gain.y), of(2, gain.z)};
  }
};
