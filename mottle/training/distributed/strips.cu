// Divides a picture among ranks, and moves splats and pixels to and from the buffers that they exchange.
// strips.py defines the division, and cuda_step.py launches these in order. A band is one row of tiles.
//
// Settings: kThreads, kItems (per thread), kTile, kHalo, kTileWork, kMostRanks, kMostBands.
#include "training/cuda/control.cuh"

static_assert(kHalo <= kTile, "only the last strip is thinner than a band, so a halo comes from one rank");

enum Tally { kBegun, kEnded, kBegunWork, kEndedWork, kTallies };  // a rank's is [kTallies][bands]

struct Bands {  // that a splat may reach
  unsigned short first, last;
};

struct LiveExtent {
  int rows, width, height;
};

struct Division {                  // as one rank sees it; cuda_step.py mirrors it
  LiveExtent strip, padded, seam;  // without and with the halo, and what the strip above scores too
  float padded_loss, seam_loss;
  int above, below;  // rows of halo
  int fault, sent;
  int cuts[kMostRanks + 1];  // in bands
  int sending[kMostRanks], coming[kMostRanks];
  int next[kMostRanks];  // the first free place of each rank's run, among the splats sent
};

struct Report {
  i64 pairs, rows;
  double loss;
};

struct Splats {
  Geometry* geometry;
  float* colors;
};

struct Gradients {
  GeometryGrad* geometry;
  float* colors;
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
extern "C" __global__ void __launch_bounds__(kThreads) tally_splats(const Control* __restrict__ control,
                                                                    const Geometry* __restrict__ geometry,
                                                                    const int* __restrict__ radii,
                                                                    Bands* __restrict__ spans, u64* tally,
                                                                    int bands) {
  __shared__ u32 sums[kTallies * kMostBands];
  for (int i = threadIdx.x; i < kTallies * bands; i += kThreads) sums[i] = 0;
  __syncthreads();
  for_each_item(control->rows, [&](i64 row) {
    if (radii[row] <= 0) return;
    const Geometry g = geometry[row];
    auto band_of = [&](float y) { return (unsigned short)(int(clamp(y, 0, control->height - 1)) / kTile); };
    float half_height = sqrtf(g.reach) / g.v_dy + 0.5f;
    Bands span = spans[row] = {band_of(g.y - half_height), band_of(g.y + half_height)};
    u32 width = min(radii[row] / (kTile / 2) + 1, control->width / kTile);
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
extern "C" __global__ void __launch_bounds__(kThreads) divide(const Control* __restrict__ control,
                                                              const i64* __restrict__ tallies, int bands,
                                                              int rank, int ranks, Division* division) {
  __shared__ double done[kMostBands + 1];  // the work above each band; at first, how it changes from the last
  const int width = control->width, height = control->height, live = (height + kTile - 1) / kTile;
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
  }
  __syncthreads();
  if (threadIdx.x > 0) return;

  int sent = 0, come = 0;
  for (int other = 0; other < ranks; ++other)
    division->next[other] = sent, sent += division->sending[other], come += division->coming[other];
  int top = min(kTile * cuts[rank], height), bottom = min(kTile * cuts[rank + 1], height);
  int above = top < bottom ? min(top, kHalo) : 0, below = top < bottom ? min(height - bottom, kHalo) : 0;
  division->strip = {come, width, bottom - top};
  division->padded = {0, width, above + bottom - top + below};
  division->seam = {0, width, above > 0 ? above + min(height - top, kHalo) : 0};
  division->padded_loss = division->seam_loss = 0;
  division->above = above, division->below = below, division->fault = control->fault, division->sent = sent;
}

// One thread per Gaussian. A block reserves a place in each rank's run, which keeps neighbours together.
// Splats arrive measured from the top of their strip. If they outnumber `capacity`, none is packed.
extern "C" __global__ void __launch_bounds__(kThreads) pack_splats(
    const Control* __restrict__ control, Splats splats, const int* __restrict__ radii,
    const Bands* __restrict__ spans, Division* division, int ranks, Splats packed,
    int* __restrict__ packed_rows, int capacity) {
  __shared__ int cuts[kMostRanks + 1], places[kMostRanks];
  i64 row = i64(blockIdx.x) * kThreads + threadIdx.x;
  if (division->sent > capacity) return;
  bool drawn = row < control->rows && radii[row] > 0;
  Bands span = {};
  Geometry g = {};
  Floats<4> color = {};
  if (drawn) span = spans[row], g = splats.geometry[row], color = load<4>(splats.colors + 4 * row);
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
    Geometry moved = g;
    moved.y -= kTile * cuts[rank];
    packed.geometry[place] = moved, packed_rows[place] = int(row);
    store<4>(packed.colors + 4 * place, color);
  });
}

// The rows that the strip above needs, and then those for the one below.
extern "C" __global__ void __launch_bounds__(kThreads) take_edges(const Division* __restrict__ division,
                                                                  const float* __restrict__ image,
                                                                  float* __restrict__ edges) {
  const i64 row = 3 * division->strip.width, height = division->strip.height;
  const i64 up = division->above ? min(kHalo, int(height)) * row : 0,
            down = division->below ? kHalo * row : 0;
  for_each_item(up + down, [&](i64 i) { edges[i] = image[i < up ? i : height * row - down + i - up]; });
}

extern "C" __global__ void __launch_bounds__(kThreads) pad_strip(const Division* __restrict__ division,
                                                                 const float* __restrict__ image,
                                                                 const float* __restrict__ halo,
                                                                 float* __restrict__ padded) {
  const i64 row = 3 * division->strip.width, above = division->above * row,
            own = division->strip.height * row;
  for_each_item(division->padded.height * row, [&](i64 i) {
    padded[i] = i < above ? halo[i] : i < above + own ? image[i - above] : halo[i - own];
  });
}

// The strip's own part of the gradient and of the loss, as means over the whole picture.
extern "C" __global__ void __launch_bounds__(kThreads) crop_strip(const Control* __restrict__ control,
                                                                  const Division* __restrict__ division,
                                                                  const float* __restrict__ padded_grad,
                                                                  float* __restrict__ image_grad,
                                                                  const i64* pairs, Report* report) {
  const i64 row = 3 * division->strip.width, above = division->above * row;
  const float share = float(division->padded.height) / control->height;
  for_each_item(division->strip.height * row, [&](i64 i) { image_grad[i] = share * padded_grad[above + i]; });
  if (blockIdx.x > 0 || threadIdx.x > 0) return;
  float seam_share = float(division->seam.height) / control->height;
  *report = {*pairs, control->rows, share * division->padded_loss - seam_share * division->seam_loss};
}

// Adds each returned gradient to its splat's row. The first thread makes one step of all ranks' `reports`, so
// that they all take it or all hold.
extern "C" __global__ void __launch_bounds__(kThreads) add_back(
    Control* control, const Division* __restrict__ division, Gradients returned,
    const int* __restrict__ packed_rows, Gradients sums, const Report* reports, int ranks, i64* most_pairs) {
  for_each_item(division->sent, [&](i64 place) {
    const GeometryGrad g = returned.geometry[place];
    if (!(g.weight > 0)) return;
    const Floats<4> color = load<4>(returned.colors + 4 * place);
    i64 row = packed_rows[place];
    atomic_add4(&sums.geometry[row].x, g.x, g.y, g.cov_xx, g.cov_xy);
    atomic_add4(&sums.geometry[row].cov_yy, g.cov_yy, g.log_opacity, g.depth_or_pull, g.weight);
    atomic_add4(sums.colors + 4 * row, color.at[0], color.at[1], color.at[2], 0);
  });
  if (blockIdx.x > 0 || threadIdx.x > 0) return;
  Report all = {};
  for (int rank = 0; rank < ranks; ++rank) {
    if (reports[rank].pairs > all.pairs) all.pairs = reports[rank].pairs;
    all.rows += reports[rank].rows, all.loss += reports[rank].loss;
  }
  *most_pairs = all.pairs, control->loss = float(all.loss);
  float own_share =
      all.rows ? float(control->rows) / all.rows : 0;  // the update takes means over its own rows
  control->plan.opacity_penalty *= own_share, control->plan.scale_penalty *= own_share;
}
