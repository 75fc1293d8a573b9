// Adds one view to the SPLIT_SUMS of training/optim/state.py, from what the backward blend has summed already.
// cpu/split_sums.py derives it. One thread per Gaussian; it runs before `update` clears the gradients.
//
// Settings: kThreads, and those of rasterizer/cuda/projection.cuh.
#include "rasterizer/cuda/projection.cuh"
#include "training/cuda/control.cuh"

extern "C" __global__ void __launch_bounds__(kThreads) add_split_sums(
    Columns values, const Control* __restrict__ control, const i64* pairs, i64 capacity,
    const GeometryGrad* __restrict__ geometry_grad, float* __restrict__ split_sums) {
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (row >= control->rows || control->fault_after(*pairs, capacity)) return;
  const GeometryGrad g = geometry_grad[row];
  if (!(g.weight > 0)) return;
  const View& view = control->view;
  Projection p(values, row, view);

  float by_conic = g.log_opacity / p.determinant;
  float xx = 2 * g.cov_xx - by_conic * p.cov_yy, yy = 2 * g.cov_yy - by_conic * p.cov_xx;
  float xy = g.cov_xy + by_conic * p.cov_xy;
  Vector a = xx * p.axes_x + xy * p.axes_y, b = xy * p.axes_x + yy * p.axes_y;
  Vector first = p.axes_x.x * a + p.axes_y.x * b, second = p.axes_x.y * a + p.axes_y.y * b;
  float slope = hypotf(g.x * view.width, g.y * view.height) / 2;
  float added[] = {slope, first.x, first.y, first.z, second.y, second.z, p.axes_x.z * a.z + p.axes_y.z * b.z};

  Floats<8> sums = load<8>(split_sums + 8 * row);
#pragma unroll
  for (int i = 0; i < 7; ++i) sums.at[i] += added[i];
  store<8>(split_sums + 8 * row, sums);
}
