// The multiresolution hash grid of fields/reference.py, and its gradient.
//
// Two neighbouring lanes share a point's level, one for each end of the first axis. That axis's prime is 1, so
// their rows nearly always lie in one line of the cache. blockIdx.y picks kGroup levels: together they fill a
// 32-byte sector of the result, and their tables stay in the L2 cache while all points pass.
//
// Settings: kDimensions, kFeatures, kProbes, kGroup, kThreads.
#include "fields/cuda/cells.cuh"

using Features = Row<kFeatures>;

struct alignas(16) Level {  // as fields/levels.py packs it
  float scale;
  u32 side;  // vertices along an axis, or 0 where they are hashed
  u32 first, size;
};

struct Grid {
  const float* table;
  const Level* levels;
  const unsigned char* choices;  // [hashed levels][probe_rows], the probe that each of them takes
  i64 level_count, dense_levels, probe_rows;
};

struct Reading {  // of one point, on one level
  i64 point;
  int number;
  bool wanted;
  Level level;
  Cell<kDimensions> cell;

  __device__ Reading(const Grid& grid, const float* points, i64 count) {
    point = (i64(blockIdx.x) * kThreads + threadIdx.x) / (2 * kGroup);
    number = blockIdx.y * kGroup + threadIdx.x / 2 % kGroup;
    wanted = point < count && number < grid.level_count;
    if (!wanted) return;
    level = grid.levels[number];
#pragma unroll
    for (int axis = 0; axis < kDimensions; ++axis) {
      const float place = fmaf(points[point * kDimensions + axis], level.scale, 0.5f), low = floorf(place);
      cell.low[axis] = u32(int(clamp(low, -2e9f, 2e9f))), cell.fraction[axis] = place - low;
    }
  }

  __device__ bool probed() const { return kProbes > 1 && !level.side; }
  __device__ i64 place(const Grid& grid) const { return (point * grid.level_count + number) * kFeatures; }

  // With probes, the first of their rows.
  __device__ i64 row(int corner) const {
    constexpr u32 primes[] = {1, 2654435761u, 805459861u, 3674653429u};
    u32 dense = 0, hash = 0;
#pragma unroll
    for (int axis = kDimensions - 1; axis >= 0; --axis)
      dense = dense * level.side + cell.vertex(corner, axis), hash ^= cell.vertex(corner, axis) * primes[axis];
    if (!level.side) return level.first + (hash * kProbes & (level.size - 1));
    return level.first + (dense < level.size ? dense : dense % level.size);
  }

  __device__ i64 probe_row(const Grid& grid, int corner) const {
    constexpr u32 primes[] = {2097192037u, 1434869437u, 2165219737u, 2654435761u};
    u32 hash = 0;
#pragma unroll
    for (int axis = 0; axis < kDimensions; ++axis) hash ^= cell.vertex(corner, axis) * primes[axis];
    return (number - grid.dense_levels) * grid.probe_rows + ((hash ^ hash >> 15) & u32(grid.probe_rows - 1));
  }

  __device__ Features read(const Grid& grid, int corner) const {
    const int probe = probed() ? grid.choices[probe_row(grid, corner)] : 0;
    return Features::load(grid.table + (row(corner) + probe) * kFeatures);
  }
};

extern "C" __global__ void __launch_bounds__(kThreads) hash_grid(Grid grid, const float* __restrict__ points,
                                                                 i64 count, float* __restrict__ result) {
  const Reading reading(grid, points, count);
  Features sum = {};
  if (reading.wanted) {
#pragma unroll
    for (int rest = 0; rest < 1 << kDimensions; rest += 2) {
      const int corner = rest | threadIdx.x % 2;
      sum.add(reading.cell.weight(corner), reading.read(grid, corner));
    }
  }
#pragma unroll
  for (int i = 0; i < kFeatures; ++i) sum.at[i] += __shfl_xor_sync(kAllLanes, sum.at[i], 1);
  if (reading.wanted && threadIdx.x % 2 == 0) sum.store(result + reading.place(grid));
}

// Adds into the three gradients. That of the points may be null. `shares` are the softmax of the probes' logits.
extern "C" __global__ void __launch_bounds__(kThreads) hash_grid_grad(
    Grid grid, const float* __restrict__ points, i64 count, const float* __restrict__ shares,
    const float* __restrict__ result_grad, float* table_grad, float* shares_grad, float* points_grad) {
  const Reading reading(grid, points, count);
  const Features given = reading.wanted ? Features::load(result_grad + reading.place(grid)) : Features{};
  Row<kDimensions> by_point = {};
  if (!given.is_zero()) {
#pragma unroll
    for (int rest = 0; rest < 1 << kDimensions; rest += 2) {
      const int corner = rest | threadIdx.x % 2;
      const float weight = reading.cell.weight(corner);
      const i64 row = reading.row(corner);
      if (reading.probed()) {
        const i64 first = reading.probe_row(grid, corner) * kProbes;
        const Row<kProbes> spread = Row<kProbes>::load(shares + first);
        Row<kProbes> by_share;
#pragma unroll
        for (int probe = 0; probe < kProbes; ++probe) {
          by_share.at[probe] = given.dot(Features::load(grid.table + (row + probe) * kFeatures));
          given.add_to(table_grad + (row + probe) * kFeatures, weight * spread.at[probe]);
        }
        by_share.add_to(shares_grad + first, weight);
      } else {
        given.add_to(table_grad + row * kFeatures, weight);
      }
      if (!points_grad) continue;
      const float by_weight = given.dot(reading.read(grid, corner)) * reading.level.scale;
#pragma unroll
      for (int axis = 0; axis < kDimensions; ++axis) by_point.at[axis] += by_weight * reading.cell.weight(corner, axis);
    }
  }
  if (!points_grad) return;
#pragma unroll
  for (int axis = 0; axis < kDimensions; ++axis) {
    float sum = by_point.at[axis];
    for (int distance = 1; distance < 2 * kGroup; distance *= 2) sum += __shfl_xor_sync(kAllLanes, sum, distance);
    if (reading.wanted && threadIdx.x % (2 * kGroup) == 0) atomicAdd(points_grad + reading.point * kDimensions + axis, sum);
  }
}
