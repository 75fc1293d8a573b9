// The per-Gaussian halves of J p and diag(J^T W J), and of J^T u for colours alone. One thread per Gaussian.
//
// Settings: kThreads, kShapes (or else only the harmonics change), and those of project.cu.
#include "rasterizer/cuda/curvature.cuh"
#include "rasterizer/cuda/tangent.cuh"

// Writes what `blend_tangent` reads as features: the change of colour, then if kShapes the colour and the
// change of log(alpha).
extern "C" __global__ void __launch_bounds__(kThreads) project_tangent(
    Columns columns, int rows, const View* __restrict__ camera, const Geometry* __restrict__ geometry,
    const float* __restrict__ colors, const int* __restrict__ radii, Columns direction,
    float* __restrict__ tangents) {
  constexpr int kSize = kShapes ? 12 : 4;
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (row >= rows) return;
  Floats<kSize> result = {};
  if (radii[row] > 0) {
    const View view = *camera;
    Floats<4> color = load<4>(colors + 4 * row);
    Shading shading(vector_at(columns.of[kMeans] + 3 * row), view, color);
    Vector recoloring = shading.by_harmonics(direction.of[kHarmonics], row);
    if constexpr (kShapes) {
      ShapeChange change = {vector_at(direction.of[kMeans] + 3 * row),
                            vector_at(direction.of[kScales] + 3 * row),
                            load<4>(direction.of[kRotations] + 4 * row), direction.of[kOpacities][row]};
      recoloring = recoloring + shading.by_mean(columns.of[kHarmonics], row).times(change.mean);
      Floats<6> terms = log_alpha_change(Projection(columns, row, view), geometry[row], view, change);
#pragma unroll
      for (int i = 3; i < kSize; ++i) result.at[i] = i < 6 ? color.at[i - 3] : terms.at[i - 6];
    }
    result.at[0] = recoloring.x, result.at[1] = recoloring.y, result.at[2] = recoloring.z;
  }
  store<kSize>(tangents + kSize * row, result);
}

// Adds into the harmonics of `sums`. It reads a fraction of what `project_grad` does.
extern "C" __global__ void __launch_bounds__(kThreads) harmonics_grad(
    Columns columns, int rows, const View* __restrict__ camera, const Geometry*,
    const float* __restrict__ colors, const int* __restrict__ radii, const float* __restrict__ colors_grad,
    Columns sums) {
  __shared__ Factors factors[kThreads];
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  bool drawn = row < rows && radii[row] > 0;
  u32 drawn_lanes = __ballot_sync(kAllLanes, drawn);
  if (drawn_lanes == 0) return;
  if (drawn) {
    Shading shading(vector_at(columns.of[kMeans] + 3 * row), *camera, load<4>(colors + 4 * row));
    factors[threadIdx.x].set(shading.basis, shading.gain * vector_at(colors_grad + 4 * row));
  }
  apply_harmonics(Accumulate{sums}, factors, kShDegree, row, drawn_lanes);
}

// The weighted squares, over all pixels, of what a splat's change does to the picture.
__device__ inline float squared_effect(const Curvature& sums, const Floats<6>& terms, Vector recoloring) {
  float total = 0, color[3] = {recoloring.x, recoloring.y, recoloring.z};
#pragma unroll
  for (int i = 0; i < 6; ++i) {
    float partner = 0;
#pragma unroll
    for (int j = 0; j < 6; ++j) partner += sums.shape[product_of_terms(i, j)] * terms.at[j];
#pragma unroll
    for (int channel = 0; channel < 3; ++channel) partner += 2 * sums.mixed[channel][i] * color[channel];
    total += terms.at[i] * partner;
  }
  return fmaxf(total + dot(recoloring * recoloring, vector_at(sums.color)), 0);
}

// Adds into `diagonal`, from what `blend_curvature` has summed.
extern "C" __global__ void __launch_bounds__(kThreads) project_diagonal(
    Columns columns, int rows, const View* __restrict__ camera, const Geometry* __restrict__ geometry,
    const float* __restrict__ colors, const int* __restrict__ radii, const Curvature* __restrict__ curvatures,
    Columns diagonal, bool* __restrict__ shown) {
  __shared__ Factors factors[kThreads];
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  Vector weights = row < rows && radii[row] > 0 ? vector_at(curvatures[row].color) : Vector{};
  bool shows = weights.x + weights.y + weights.z > 0;
  if (row < rows) shown[row] = shows;
  u32 showing_lanes = __ballot_sync(kAllLanes, shows);
  if (showing_lanes == 0) return;

  const Accumulate sink = {diagonal};
  if (shows) {
    const View view = *camera;
    Shading shading(vector_at(columns.of[kMeans] + 3 * row), view, load<4>(colors + 4 * row));
    Floats<16> squares = shading.basis;
#pragma unroll
    for (float& value : squares.at) value *= value;
    factors[threadIdx.x].set(squares, weights * shading.gain * shading.gain);

    if constexpr (kShapes) {
      const Matrix by_mean = shading.by_mean(columns.of[kHarmonics], row);
      const Projection projection(columns, row, view);
      const Geometry splat = geometry[row];
      const Curvature sums = curvatures[row];
      float of[11];
#pragma unroll
      for (int value = 0; value < 11; ++value) {
        auto is = [value](int index) { return float(index == value); };
        ShapeChange unit = {
            {is(0), is(1), is(2)}, {is(3), is(4), is(5)}, {{is(6), is(7), is(8), is(9)}}, is(10)};
        of[value] =
            squared_effect(sums, log_alpha_change(projection, splat, view, unit), by_mean.times(unit.mean));
      }
      feed<kMeans, 3>(sink, 3 * row, 0, {{of[0], of[1], of[2]}});
      feed<kScales, 3>(sink, 3 * row, 0, {{of[3], of[4], of[5]}});
      feed<kRotations, 4>(sink, 4 * row, 0, {{of[6], of[7], of[8], of[9]}});
      feed<kOpacities, 1>(sink, row, 0, {{of[10]}});
    }
  }
  apply_harmonics(sink, factors, kShDegree, row, showing_lanes);
}
