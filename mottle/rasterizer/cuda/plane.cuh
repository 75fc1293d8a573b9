// A Gaussian's plane as a camera sees it, and the derivative of that. cpu/planes.py has the derivation.
//
// Settings: kSurfels, and those of projection.cuh.
#include "rasterizer/cuda/planar_splat.cuh"
#include "rasterizer/cuda/projection.cuh"

constexpr float kPlaneDilation = kSurfels ? 1e-10f : kDilation;  // keeps an edge-on surfel invertible

// u_dx, u_dy and v_dy of a covariance.
__device__ inline Vector factored(float xy, float yy, float determinant) {
  float u_dx = sqrtf(0.5f / kLn2 * yy / determinant);
  return {u_dx, -xy / yy * u_dx, sqrtf(0.5f / kLn2 / yy)};
}

// Vectors are along the Gaussian's own axes.
struct Plane {
  Matrix sides;  // the camera's axes
  float ray_x, ray_y, inverse_depth, zoom_x, zoom_y;
  Vector scale, variance;
  Matrix steps;    // X, Y and Z per unit of length
  Vector x, y, z;  // and per standard deviation
  float xx, xy, yy, determinant;
  Vector inverse_x, inverse_y;  // inverse(covariance) (X, Y)
  float tilt_x, tilt_y;
  Vector stiffness;  // in proportion to 1 / variance
  Vector facing;     // the unit normal, away from the camera
  float inverse_length;

  __device__ Plane(const Projection& p, const View& view) {
    sides = {p.rotation.transposed_times(p.camera.row0), p.rotation.transposed_times(p.camera.row1),
             p.rotation.transposed_times(p.camera.row2)};
    inverse_depth = 1 / p.point.z, ray_x = p.point.x * inverse_depth, ray_y = p.point.y * inverse_depth;
    zoom_x = view.fx * inverse_depth, zoom_y = view.fy * inverse_depth;
    if constexpr (kOrthographic) ray_x = ray_y = 0, zoom_x = view.fx, zoom_y = view.fy;
    scale = {p.scale.x, p.scale.y, kSurfels ? 0 : p.scale.z};
    steps = {zoom_x * (sides.row0 - ray_x * sides.row2), zoom_y * (sides.row1 - ray_y * sides.row2),
             inverse_depth * sides.row2};
    x = steps.row0 * scale, y = steps.row1 * scale, z = steps.row2 * scale;

    Vector area = cross(x, y);
    xx = dot(x, x) + kPlaneDilation, xy = dot(x, y), yy = dot(y, y) + kPlaneDilation;
    determinant = dot(area, area) + kPlaneDilation * (xx + dot(y, y));
    inverse_x = (1 / determinant) * (cross(y, area) + kPlaneDilation * x);
    inverse_y = (1 / determinant) * (cross(area, x) + kPlaneDilation * y);
    tilt_x = -dot(inverse_x, z), tilt_y = -dot(inverse_y, z);

    variance = scale * scale + Vector{1e-30f, 1e-30f, 1e-30f};
    float least = fminf(fminf(variance.x, variance.y), variance.z);
    stiffness = {least / variance.x, least / variance.y, least / variance.z};
    facing = stiffness * sides.transposed_times({ray_x, ray_y, 1});
    inverse_length = rsqrtf(dot(facing, facing) + 1e-24f);
    facing = inverse_length * facing;
  }
};

struct PlaneGrad {
  Vector point;  // in the camera's frame
  Matrix sides;
  Vector scale;  // by the plain scales

  __device__ PlaneGrad(const Plane& p, const PlanarGrad& g) {
    Vector z = -g.tilt_x * p.inverse_x - g.tilt_y * p.inverse_y, x = p.tilt_x * z, y = p.tilt_y * z;
    Vector ray = {0, 0, 0};
    scale = {0, 0, 0};
    if (kSurfels) {  // by the covariance, from sums in u and v
      Vector factor = factored(p.xy, p.yy, p.determinant);
      Vector u = (2 * kLn2 / factor.x) * p.inverse_x, v = (4 * kLn2 * kLn2 * factor.z) * p.y;
      Vector by_u = 2 * g.xx * u + g.xy * v, by_v = g.xy * u + 2 * g.yy * v;
      x = x + factor.x * by_u, y = y + factor.y * by_u + factor.z * by_v;
    } else {
      Vector rest = (1 / p.determinant) * (p.z + p.tilt_x * p.x + p.tilt_y * p.y);
      x = x + (p.xy * g.tilt_y - p.yy * g.tilt_x) * rest, y = y + (p.xy * g.tilt_x - p.xx * g.tilt_y) * rest;
      Vector facing = -1 * p.sides.transposed_times(g.normal);
      facing = facing - dot(p.facing, facing) * p.facing;
      ray = p.inverse_length * (facing * p.stiffness);
      scale = facing * p.facing * p.scale * Vector{-2 / p.variance.x, -2 / p.variance.y, -2 / p.variance.z};
    }
    scale = scale + x * p.steps.row0 + y * p.steps.row1 + z * p.steps.row2;
    if (kSurfels) scale.z = 0;

    Vector by_x = p.zoom_x * (x * p.scale), by_y = p.zoom_y * (y * p.scale);
    Vector by_z = p.inverse_depth * (z * p.scale) - p.ray_x * by_x - p.ray_y * by_y;
    sides = {by_x + p.ray_x * ray - g.normal.x * p.facing, by_y + p.ray_y * ray - g.normal.y * p.facing,
             by_z + ray - g.normal.z * p.facing};
    float ray_x = dot(ray, p.sides.row0) - dot(by_x, p.sides.row2);
    float ray_y = dot(ray, p.sides.row1) - dot(by_y, p.sides.row2);
    float by_inverse_depth = ray_x * p.ray_x + ray_y * p.ray_y + dot(x, p.x) + dot(y, p.y) + dot(z, p.z);
    point = p.inverse_depth * Vector{ray_x, ray_y, -by_inverse_depth};
    if constexpr (kOrthographic) point = {0, 0, -p.inverse_depth * dot(z, p.z)};
  }
};

// `PlaneGrad`, carried on to the Gaussian's stored values.
struct PlaneRowGrad {
  Vector point, mean, scale;
  Floats<4> rotation;
  Matrix axes;  // by the rows of the camera's rotation, with the centre held in the camera's frame

  __device__ PlaneRowGrad(const Projection& p, const View& view, const PlanarGrad& g) {
    PlaneGrad grad(Plane(p, view), g);
    const Matrix &c = p.camera, &sides = grad.sides;
    point = grad.point, mean = c.transposed_times(point), scale = kEncoded ? grad.scale * p.scale : grad.scale;
    rotation = rotation_of_grad(p.unit, p.inverse_length,
                                {sides.transposed_times({c.row0.x, c.row1.x, c.row2.x}),
                                 sides.transposed_times({c.row0.y, c.row1.y, c.row2.y}),
                                 sides.transposed_times({c.row0.z, c.row1.z, c.row2.z})});
    axes = {p.rotation.times(sides.row0), p.rotation.times(sides.row1), p.rotation.times(sides.row2)};
  }
};
