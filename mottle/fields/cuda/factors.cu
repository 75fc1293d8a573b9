// The tensor factors of fields/reference.py, and their gradient. A thread has four ranks of one point.
//
// Settings: kDimensions, kOrder (1 for lines, 2 for planes), kMany (whether there are several boxes), kThreads.
#include "fields/cuda/cells.cuh"

using Ranks = Row<4>;
constexpr int kFactors = kOrder == 1 ? kDimensions : kDimensions * (kDimensions - 1) / 2;
constexpr int kBoxes = kMany ? 1 << kDimensions : 1;  // that one point reads

struct Factors {
  const float* table;
  const int* boxes;  // the number of the box at each vertex of their lattice, or -1
  i64 rank, side, boxes_a_side;
};

// Planes come in the order 01, 02, .. 12, ..
__device__ constexpr int axis_of(int factor, int which) {
  if (kOrder == 1) return factor;
  int first = 0;
  for (; factor >= kDimensions - 1 - first; ++first) factor -= kDimensions - 1 - first;
  return which ? first + 1 + factor : first;
}

// `place` is from 0 to 1, along `side` vertices.
template <int kAxes>
__device__ inline void locate(Cell<kAxes>& cell, int axis, float place, int side) {
  const int low = min(int(place * (side - 1)), side - 2);
  cell.low[axis] = low, cell.fraction[axis] = place * (side - 1) - low;
}

struct Reading {
  i64 point, column;
  float place[kDimensions];
  Cell<kDimensions> lattice;

  __device__ Reading(const Factors& factors, const float* points, i64 count) {
    const i64 at = 4 * (i64(blockIdx.x) * kThreads + threadIdx.x);
    point = at / factors.rank, column = at - point * factors.rank;
    if (point >= count) return;
#pragma unroll
    for (int axis = 0; axis < kDimensions; ++axis) {
      place[axis] = clamp(points[point * kDimensions + axis], 0, 1);
      if (kMany) locate(lattice, axis, place[axis], factors.boxes_a_side);
    }
  }

  __device__ int number_of(const Factors& factors, int box) const {
    int at = 0;
#pragma unroll
    for (int axis = 0; kMany && axis < kDimensions; ++axis) at = at * factors.boxes_a_side + lattice.vertex(box, axis);
    return kMany ? factors.boxes[at] : 0;
  }

  __device__ float weight_of(int box) const { return kMany ? lattice.weight(box) : 1; }
};

// The factors of one box at a point. Of many boxes, each reaches to its neighbours' centres.
struct Box {
  Cell<kOrder> cells[kFactors];
  Ranks values[kFactors];
  i64 first, side, rank;

  __device__ Box(const Factors& factors, const Reading& reading, int box, int number)
      : side(factors.side), rank(factors.rank) {
    first = number * kFactors * (kOrder == 1 ? side : side * side) * rank + reading.column;
#pragma unroll
    for (int factor = 0; factor < kFactors; ++factor) {
#pragma unroll
      for (int which = 0; which < kOrder; ++which) {
        const int axis = axis_of(factor, which);
        const float place = kMany ? (reading.lattice.fraction[axis] + 1 - (box >> axis & 1)) / 2 : reading.place[axis];
        locate(cells[factor], which, place, side);
      }
      values[factor] = {};
#pragma unroll
      for (int corner = 0; corner < 1 << kOrder; ++corner)
        values[factor].add(cells[factor].weight(corner), Ranks::load(factors.table + offset(factor, corner)));
    }
  }

  __device__ i64 offset(int factor, int corner) const {
    i64 row = factor;
#pragma unroll
    for (int which = 0; which < kOrder; ++which) row = row * side + cells[factor].vertex(corner, which);
    return first + row * rank;
  }

  __device__ Ranks product(Ranks result, int without = -1) const {
#pragma unroll
    for (int i = 0; i < 4 * kFactors; ++i)
      if (i / 4 != without) result.at[i % 4] *= values[i / 4].at[i % 4];
    return result;
  }
};

extern "C" __global__ void __launch_bounds__(kThreads) factors(Factors factors, const float* __restrict__ points,
                                                               i64 count, float* __restrict__ result) {
  const Reading reading(factors, points, count);
  if (reading.point >= count) return;
  Ranks sum = {};
#pragma unroll 1
  for (int box = 0; box < kBoxes; ++box)
    if (const int number = reading.number_of(factors, box); number >= 0)
      sum.add(reading.weight_of(box), Box(factors, reading, box, number).product({{1, 1, 1, 1}}));
  sum.store(result + reading.point * factors.rank + reading.column);
}

// Adds into both gradients. That of the points may be null.
extern "C" __global__ void __launch_bounds__(kThreads) factors_grad(Factors factors, const float* __restrict__ points,
                                                                    i64 count, const float* __restrict__ result_grad,
                                                                    float* table_grad, float* points_grad) {
  const Reading reading(factors, points, count);
  if (reading.point >= count) return;
  const Ranks given = Ranks::load(result_grad + reading.point * factors.rank + reading.column);
  if (given.is_zero()) return;
  const float boxes_slope = factors.boxes_a_side - 1, slope = (factors.side - 1) * (kMany ? boxes_slope / 2 : 1);
  float by_point[kDimensions] = {};
#pragma unroll 1
  for (int box = 0; box < kBoxes; ++box) {
    const int number = reading.number_of(factors, box);
    if (number < 0) continue;
    const Box read(factors, reading, box, number);
    const float weight = reading.weight_of(box);
#pragma unroll
    for (int factor = 0; factor < kFactors; ++factor) {
      const Ranks by_value = read.product(given, factor);
#pragma unroll
      for (int corner = 0; corner < 1 << kOrder; ++corner) {
        const i64 at = read.offset(factor, corner);
        by_value.add_to(table_grad + at, weight * read.cells[factor].weight(corner));
        if (!points_grad) continue;
        const float by_weight = slope * weight * by_value.dot(Ranks::load(factors.table + at));
#pragma unroll
        for (int which = 0; which < kOrder; ++which)
          by_point[axis_of(factor, which)] += by_weight * read.cells[factor].weight(corner, which);
      }
    }
#pragma unroll
    for (int axis = 0; kMany && axis < kDimensions; ++axis)
      by_point[axis] += boxes_slope * read.product(given).dot({{1, 1, 1, 1}}) * reading.lattice.weight(box, axis);
  }
#pragma unroll
  for (int axis = 0; axis < kDimensions; ++axis) {
    const i64 at = reading.point * kDimensions + axis;
    if (points_grad && points[at] == reading.place[axis]) atomicAdd(points_grad + at, by_point[axis]);
  }
}
