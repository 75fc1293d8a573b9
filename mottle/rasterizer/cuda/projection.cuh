// One Gaussian as one camera sees it, and the derivative of that.
//
// Settings: kEncoded (scales are logs and opacities logits), kAntialiased, kOrthographic, the image
// conventions, and those of motion.cuh.
#include "rasterizer/cuda/motion.cuh"

struct Quaternion {
  float w, x, y, z;
};

__device__ inline Matrix rotation_of(Quaternion q) {
  float w = q.w, x = q.x, y = q.y, z = q.z;
  return {{1 - 2 * (y * y + z * z), 2 * (x * y - w * z), 2 * (x * z + w * y)},
          {2 * (x * y + w * z), 1 - 2 * (x * x + z * z), 2 * (y * z - w * x)},
          {2 * (x * z - w * y), 2 * (y * z + w * x), 1 - 2 * (x * x + y * y)}};
}

// The gradient by the stored quaternion, which is the unit `q` over `inverse_length`.
__device__ inline Floats<4> rotation_of_grad(Quaternion q, float inverse_length, const Matrix& g) {
  Vector skew = {g.row2.y - g.row1.z, g.row0.z - g.row2.x, g.row1.x - g.row0.y};
  float xy = g.row0.y + g.row1.x, xz = g.row0.z + g.row2.x, yz = g.row1.z + g.row2.y;
  float w = q.x * skew.x + q.y * skew.y + q.z * skew.z;
  float x = q.w * skew.x + q.y * xy + q.z * xz - 2 * q.x * (g.row1.y + g.row2.z);
  float y = q.w * skew.y + q.x * xy + q.z * yz - 2 * q.y * (g.row0.x + g.row2.z);
  float z = q.w * skew.z + q.x * xz + q.y * yz - 2 * q.z * (g.row0.x + g.row1.y);
  float along = w * q.w + x * q.x + y * q.y + z * q.z, scale = 2 * inverse_length;
  return {{scale * (w - along * q.w), scale * (x - along * q.x), scale * (y - along * q.y),
           scale * (z - along * q.z)}};
}

__device__ inline Matrix rotation_in(const View& view) {
  return {vector_at(view.rotation[0]), vector_at(view.rotation[1]), vector_at(view.rotation[2])};
}

__device__ inline float sigmoid(float x) { return 1 / (1 + expf(-x)); }

struct Projection {
  bool valid;  // finite and beyond the near plane
  Vector mean, scale;
  Quaternion unit;
  float inverse_length, plain_opacity;
  Matrix camera, rotation;
  Vector point;                 // the mean in camera axes
  float x, y;                   // and in pixels
  float slant_x, slant_y;       // the Jacobian's third column, times depth
  bool anchored_x, anchored_y;  // that column is held at the margin outside the image
  Vector world_x, world_y;      // pixels moved per unit along each world axis
  Vector local_x, local_y;      // the same along the Gaussian's own axes
  Vector axes_x, axes_y;        // and per standard deviation: the covariance is made of their dot products
  Vector normal;                // axes_x x axes_y, whose squared length is the determinant
  float cov_xx, cov_xy, cov_yy, determinant;  // dilated
  float opacity;

  __device__ Projection(const Columns& columns, i64 row, const View& view) {
    mean = vector_at(columns.of[kMeans] + 3 * row);
    scale = vector_at(columns.of[kScales] + 3 * row);
    plain_opacity = columns.of[kOpacities][row];
    Floats<4> q = load<4>(columns.of[kRotations] + 4 * row);
    float fade = 1;
    if constexpr (kMoves) {
      Slice slice(columns, row, view.time);
      slice.move(mean, q);
      fade = slice.fade();
    }
    float length2 = q.at[0] * q.at[0] + q.at[1] * q.at[1] + q.at[2] * q.at[2] + q.at[3] * q.at[3];
    camera = rotation_in(view);
    point = camera.times(mean) + vector_at(view.translation);
    valid = point.z > view.near && is_finite(point) && is_finite(scale) && is_finite(plain_opacity) &&
            is_finite(length2) && length2 > kMinQuaternionNorm2;

    if (kEncoded)
      scale = {expf(scale.x), expf(scale.y), expf(scale.z)}, plain_opacity = sigmoid(plain_opacity);
    inverse_length = rsqrtf(length2);
    unit = {q.at[0] * inverse_length, q.at[1] * inverse_length, q.at[2] * inverse_length,
            q.at[3] * inverse_length};
    rotation = rotation_of(unit);

    float inverse_depth = kOrthographic ? 1 : 1 / point.z;
    x = view.fx * point.x * inverse_depth + view.cx;
    y = view.fy * point.y * inverse_depth + view.cy;
    float anchor_x = clamp(x, -kJacobianMargin * view.width, (1 + kJacobianMargin) * view.width);
    float anchor_y = clamp(y, -kJacobianMargin * view.height, (1 + kJacobianMargin) * view.height);
    anchored_x = anchor_x != x, anchored_y = anchor_y != y;
    slant_x = view.cx - anchor_x, slant_y = view.cy - anchor_y;
    if constexpr (kOrthographic) slant_x = slant_y = 0, anchored_x = anchored_y = true;
    world_x = inverse_depth * (view.fx * camera.row0 + slant_x * camera.row2);
    world_y = inverse_depth * (view.fy * camera.row1 + slant_y * camera.row2);
    local_x = rotation.transposed_times(world_x), local_y = rotation.transposed_times(world_y);
    axes_x = local_x * scale, axes_y = local_y * scale;

    // xx * yy - xy^2 would cancel for a thin splat; this form has only positive terms.
    normal = cross(axes_x, axes_y);
    float xx = dot(axes_x, axes_x), yy = dot(axes_y, axes_y), area2 = dot(normal, normal);
    cov_xx = xx + kDilation, cov_xy = dot(axes_x, axes_y), cov_yy = yy + kDilation;
    determinant = area2 + kDilation * (xx + yy + kDilation);
    opacity = kAntialiased ? plain_opacity * sqrtf(area2 / determinant) : plain_opacity;
    if constexpr (kMoves) opacity *= fade;
    valid = valid && is_finite(determinant) && is_finite(x) && is_finite(y);
  }

  // Along which the camera sees the mean, of any length.
  __device__ Vector ray(const View& view) const {
    if constexpr (kOrthographic) return camera.row2;
    return mean - vector_at(view.position);
  }
};

struct ProjectionGrad {
  Vector mean, scale;
  Floats<4> rotation;
  float opacity;
  Matrix camera;
  Vector translation;
  Vector torque;  // by a turn of the Gaussian about the camera, in world axes

  __device__ ProjectionGrad(const Projection& p, const View& view, const GeometryGrad& g, float depth_grad) {
    Vector axes_x = 2 * g.cov_xx * p.axes_x + g.cov_xy * p.axes_y;
    Vector axes_y = 2 * g.cov_yy * p.axes_y + g.cov_xy * p.axes_x;
    if (kAntialiased) {  // log opacity has the term (log |normal|^2 - log determinant) / 2
      float by_normal = g.log_opacity * (1 / dot(p.normal, p.normal) - 1 / p.determinant);
      float by_trace = g.log_opacity * kDilation / p.determinant;
      axes_x = axes_x + by_normal * cross(p.axes_y, p.normal) - by_trace * p.axes_x;
      axes_y = axes_y + by_normal * cross(p.normal, p.axes_x) - by_trace * p.axes_y;
    }
    opacity = kEncoded ? g.log_opacity * (1 - p.plain_opacity) : g.log_opacity / p.plain_opacity;
    scale = axes_x * p.local_x + axes_y * p.local_y;
    if (kEncoded) scale = scale * p.scale;

    Vector local_x = axes_x * p.scale, local_y = axes_y * p.scale;
    rotation = rotation_of_grad(
        p.unit, p.inverse_length,
        {p.world_x.x * local_x + p.world_y.x * local_y, p.world_x.y * local_x + p.world_y.y * local_y,
         p.world_x.z * local_x + p.world_y.z * local_y});

    // From here on, gradients by world_x and world_y come already divided by depth.
    float inverse_depth = kOrthographic ? 1 : 1 / p.point.z;
    Vector world_x = inverse_depth * p.rotation.times(local_x),
           world_y = inverse_depth * p.rotation.times(local_y);
    float x = g.x - (p.anchored_x ? 0 : dot(world_x, p.camera.row2));
    float y = g.y - (p.anchored_y ? 0 : dot(world_y, p.camera.row2));
    Vector point = {x * view.fx * inverse_depth, y * view.fy * inverse_depth, 0};
    point.z = depth_grad - (point.x * p.point.x + point.y * p.point.y) * inverse_depth -
              dot(world_x, p.world_x) - dot(world_y, p.world_y);
    if constexpr (kOrthographic) point.z = depth_grad;

    mean = p.camera.transposed_times(point);
    translation = point;
    torque = cross(p.mean - vector_at(view.position), mean) +
             (kOrthographic ? 1 : p.point.z) * (cross(world_x, p.world_x) + cross(world_y, p.world_y));
    camera = {point.x * p.mean + view.fx * world_x, point.y * p.mean + view.fy * world_y,
              point.z * p.mean + p.slant_x * world_x + p.slant_y * world_y};
  }
};
