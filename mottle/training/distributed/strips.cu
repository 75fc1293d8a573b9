// Divides a picture among ranks, and moves splats to and from the buffers that they exchange. division.py
// defines the division, and cuda_packing.py launches these in order. A band is one row of tiles.
//
// Settings: kThreads, kItems (per thread), kTile, kTileWork, kMostRanks, kMostBands.
#include "rasterizer/cuda/arrays.cuh"

enum Tally { kBegun, kEnded, kBegunWork, kEndedWork, kTallies };  // a rank's is [kTallies][bands]

struct Bands {  // that a splat may reach
  unsigned short first, last;
};

struct LiveExtent {
  int rows, width, height;
};

struct Division {  // as one rank sees it; cuda_packing.py mirrors it
  LiveExtent strip;
  int height, sent;
  int most_coming;           // to any rank
  int cuts[kMostRanks + 1];  // in bands
  int sending[kMostRanks], coming[kMostRanks];
  int next[kMostRanks];  // the first free place of each rank's run, among the splats sent
};

// Each exchange costs the host a tenth of a step, so a splat's rows of all these travel side by side.
struct Tables {
  float* of[3];
  i64 widths[3];  // multiples of four; zero for a table that is not there

  __device__ i64 width() const { return widths[0] + widths[1] + widths[2]; }
};

// Calls visit(index) for the indices below `count` that are this thread's.
template <class Visit>
__device__ inline void for_each_item(i64 count, Visit visit) {
#pragma unroll
  for (int item = 0; item < kItems; ++item) {
    i64 index = (i64(blockIdx.x) * kItems + item) * kThreads + threadIdx.x;
    if (index < count) visit(index);
  }
}

// `tally` must be zero at the start.
extern "C" __global__ void __launch_bounds__(kThreads) tally_splats(Extent extent,
                                                                    const Geometry* __restrict__ geometry,
                                                                    const int* __restrict__ radii,
                                                                    Bands* __restrict__ spans, u64* tally,
                                                                    int bands) {
  __shared__ u32 sums[kTallies * kMostBands];
  for (int i = threadIdx.x; i < kTallies * bands; i += kThreads) sums[i] = 0;
  __syncthreads();
  for_each_item(extent.rows(), [&](i64 row) {
    if (radii[row] <= 0) return;
    const Geometry g = geometry[row];
    auto band_of = [&](float y) { return (unsigned short)(int(clamp(y, 0, extent.height() - 1)) / kTile); };
    float half_height = sqrtf(g.reach) / g.v_dy + 0.5f;
    Bands span = spans[row] = {band_of(g.y - half_height), band_of(g.y + half_height)};
    u32 width = min(radii[row] / (kTile / 2) + 1, extent.width() / kTile);
    atomicAdd(sums + kBegun * bands + span.first, 1u),
        atomicAdd(sums + kBegunWork * bands + span.first, width);
    atomicAdd(sums + kEnded * bands + span.last, 1u), atomicAdd(sums + kEndedWork * bands + span.last, width);
  });
  __syncthreads();
  for (int i = threadIdx.x; i < kTallies * bands; i += kThreads)
    if (sums[i]) atomicAdd(tally + i, u64(sums[i]));
}

// How many splats of one rank's `tally` reach the bands from `top` up to `bottom`.
__device__ inline int reaching(const i64* __restrict__ tally, int bands, int top, int bottom) {
  i64 count = 0;
#pragma unroll 8
  for (int band = 0; band < bottom; ++band)
    count += tally[kBegun * bands + band] - (band < top ? tally[kEnded * bands + band] : 0);
  return top < bottom ? int(count) : 0;
}

// One block. `tallies` are those of all ranks.
extern "C" __global__ void __launch_bounds__(kThreads) divide(Extent extent,
                                                              const i64* __restrict__ tallies, int bands,
                                                              int rank, int ranks, Division* division) {
  __shared__ double done[kMostBands + 1];  // the work above each band; at first, how it changes from the last
  __shared__ int arriving[kMostRanks];
  const int width = extent.width(), height = extent.height(), live = (height + kTile - 1) / kTile;
  auto tally_of = [=](int other) { return tallies + other * kTallies * bands; };
  for (int band = threadIdx.x; band < live; band += kThreads) {
    i64 change = 0;
    for (int other = 0; other < ranks; ++other)
      change += tally_of(other)[kBegunWork * bands + band] -
                (band > 0 ? tally_of(other)[kEndedWork * bands + band - 1] : 0);
    done[band + 1] = change;
  }
  __syncthreads();
  if (threadIdx.x == 0) {
    double work = double(kTileWork) * width / kTile, sum = done[0] = 0;
    for (int band = 1; band <= live; ++band) work += done[band], done[band] = sum += work;
  }
  __syncthreads();
  int* cuts = division->cuts;
  for (int cut = threadIdx.x; cut <= ranks; cut += kThreads) {
    double share = done[live] / ranks * cut;
    int band = 0;
    while (band < live && done[band + 1] - share < share - done[band]) ++band;
    cuts[cut] = band;
  }
  __syncthreads();
  for (int other = threadIdx.x; other < ranks; other += kThreads) {
    int sending = reaching(tally_of(rank), bands, cuts[other], cuts[other + 1]);
    int coming = reaching(tally_of(other), bands, cuts[rank], cuts[rank + 1]);
    division->sending[other] = sending, division->coming[other] = coming;
    arriving[other] = 0;
    for (int from = 0; from < ranks; ++from) arriving[other] += reaching(tally_of(from), bands, cuts[other], cuts[other + 1]);
  }
  __syncthreads();
  if (threadIdx.x > 0) return;

  int sent = 0, come = arriving[rank], most_coming = 0;
  for (int other = 0; other < ranks; ++other) {
    division->next[other] = sent, sent += division->sending[other];
    most_coming = max(most_coming, arriving[other]);
  }
  division->strip = {come, width, min(kTile * cuts[rank + 1], height) - min(kTile * cuts[rank], height)};
  division->height = height, division->sent = sent, division->most_coming = most_coming;
}

// One thread per Gaussian. A block reserves a place in each rank's run, which keeps neighbours together.
// Splats arrive measured from the top of their strip. If they outnumber `capacity`, none is packed.
extern "C" __global__ void __launch_bounds__(kThreads) pack_splats(
    Extent extent, Tables splats, const int* __restrict__ radii,
    const Bands* __restrict__ spans, Division* division, int ranks, float* __restrict__ packed,
    int* __restrict__ packed_rows, int capacity) {
  __shared__ int cuts[kMostRanks + 1], places[kMostRanks];
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (division->sent > capacity) return;
  bool drawn = row < extent.rows() && radii[row] > 0;
  Bands span = {};
  if (drawn) span = spans[row];
  for (int rank = threadIdx.x; rank <= ranks; rank += kThreads) cuts[rank] = division->cuts[rank];
  for (int rank = threadIdx.x; rank < ranks; rank += kThreads) places[rank] = 0;
  __syncthreads();
  auto for_each_reached = [&](auto visit) {
    for (int rank = 0; drawn && rank < ranks && cuts[rank] <= span.last; ++rank)
      if (cuts[rank + 1] > max(span.first, cuts[rank])) visit(rank);
  };
  for_each_reached([&](int rank) { atomicAdd(places + rank, 1); });
  __syncthreads();
  for (int rank = threadIdx.x; rank < ranks; rank += kThreads)
    if (places[rank]) places[rank] = atomicAdd(division->next + rank, places[rank]);
  __syncthreads();
  for_each_reached([&](int rank) {
    i64 place = atomicAdd(places + rank, 1);
    float* to = packed + place * splats.width();
    packed_rows[place] = int(row);
#pragma unroll
    for (int table = 0; table < 3; ++table)
      for (int at = 0; at < splats.widths[table]; at += 4, to += 4) {
        Floats<4> values = load<4>(splats.of[table] + row * splats.widths[table] + at);
        if (at == 0 && table != 1) values.at[1] -= kTile * cuts[rank];  // the centre's y
        store<4>(to, values);
      }
  });
}

// Adds each of the `count` returned gradients to its splat's row.
extern "C" __global__ void __launch_bounds__(kThreads) add_back(const float* __restrict__ returned,
                                                                const int* __restrict__ packed_rows, int count,
                                                                Tables sums) {
  for_each_item(count, [&](i64 place) {
    const float* from = returned + place * sums.width();
#pragma unroll
    for (int table = 0; table < 3; ++table)
      for (int at = 0; at < sums.widths[table]; at += 4, from += 4) {
        const Floats<4> g = load<4>(from);
        if (g.at[0] != 0 || g.at[1] != 0 || g.at[2] != 0 || g.at[3] != 0)
          atomic_add4(sums.of[table] + packed_rows[place] * sums.widths[table] + at, g.at[0], g.at[1], g.at[2], g.at[3]);
      }
  });
}
