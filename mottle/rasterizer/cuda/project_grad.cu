// The derivative of `project`, added into gradient buffers. One thread per Gaussian.
//
// Settings: kThreads, kPose (also differentiate by the camera), and those of project.cu.
#include "rasterizer/cuda/gradient_sink.cuh"

// `pose_grads` is [blocks][15]: the host adds up the blocks, which keeps the order of the sum fixed.
extern "C" __global__ void __launch_bounds__(kThreads) project_grad(
    Columns columns, int rows, const View* __restrict__ camera, int sh_degree, const int* __restrict__ radii,
    const float* __restrict__ colors, const GeometryGrad* __restrict__ geometry_grad,
    const float* __restrict__ colors_grad, Columns columns_grad, float* __restrict__ pose_grads) {
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  bool drawn = row < rows && radii[row] > 0;
  RowGrad given = {};
  if (drawn) {
    given.geometry = geometry_grad[row];
    given.depth = given.geometry.depth_or_absgrad;
    if (kCoefficients > 0)
      given.color = unclamped_part(load<4>(colors + 4 * row), load<4>(colors_grad + 4 * row));
  }
  PoseGrad pose =
      project_grad_into<kThreads>(Accumulate{columns_grad}, columns, *camera, sh_degree, row, drawn, given);

  if (kPose) {
    Vector parts[5] = {pose.rotation.row0, pose.rotation.row1, pose.rotation.row2, pose.translation,
                       pose.position};
#pragma unroll
    for (int i = 0; i < 5; ++i) {
      Vector sum = {block_sum<kThreads>(parts[i].x), block_sum<kThreads>(parts[i].y),
                    block_sum<kThreads>(parts[i].z)};
      if (threadIdx.x == 0) store<3>(pose_grads + 15 * i64(blockIdx.x) + 3 * i, {{sum.x, sum.y, sum.z}});
    }
  }
}
