// A splat's gradient from its sums over a patch. There q = alpha dL/dalpha, for each pixel.
#include "rasterizer/cuda/patch.cuh"

struct Moments {  // of q, over pixels at offsets (x, y) from the middle of the patch
  float q, qx, qy, qxx, qxy, qyy;
};

// With z = inverse covariance times (pixel - centre) = 2 ln 2 (a u, b u + c v):
// dL/dcentre = sum of q z, dL/dcovariance = sum of q z z^T / 2, dL/dlog(opacity) = sum of q.
__device__ inline GeometryGrad geometry_grad_of(const PatchSplat& splat, const Moments& s,
                                                float depth_or_absgrad, float weight) {
  float a = splat.u_dx, b = splat.u_dy, c = splat.v_dy, u0 = splat.u_middle, v0 = splat.v_middle;
  float qu = a * s.qx + b * s.qy + u0 * s.q, qv = c * s.qy + v0 * s.q;
  float qux = a * s.qxx + b * s.qxy + u0 * s.qx, quy = a * s.qxy + b * s.qyy + u0 * s.qy;
  float quu = a * qux + b * quy + u0 * qu, quv = c * quy + v0 * qu,
        qvv = c * (c * s.qyy + v0 * s.qy) + v0 * qv;
  a *= 2 * kLn2, b *= 2 * kLn2, c *= 2 * kLn2;
  return {a * qu,
          b * qu + c * qv,
          a * a * quu / 2,
          a * (b * quu + c * quv),
          (b * b * quu + c * c * qvv) / 2 + b * c * quv,
          s.q,
          depth_or_absgrad,
          weight};
}

__device__ inline void add_to(GeometryGrad* to, const GeometryGrad& g) {
  atomic_add4(&to->x, g.x, g.y, g.cov_xx, g.cov_xy);
  atomic_add4(&to->cov_yy, g.cov_yy, g.log_opacity, g.depth_or_absgrad, g.weight);
}

// The slope of (u^2 + v^2) / 2, which is linear in a pixel's offset: (xx x + xy y + x0, xy x + yy y + y0).
struct Slope {
  float xx, xy, yy, x0, y0;

  __device__ explicit Slope(const PatchSplat& s)
      : xx(s.u_dx * s.u_dx),
        xy(s.u_dx * s.u_dy),
        yy(s.u_dy * s.u_dy + s.v_dy * s.v_dy),
        x0(s.u_dx * s.u_middle),
        y0(s.u_dy * s.u_middle + s.v_dy * s.v_middle) {}
};
