// The first part of binning: a block lists its splats' bounding boxes, and counts the boxes over each tile.
//
// Settings: kThreads, kTile (pixels a side).
#include "rasterizer/cuda/arrays.cuh"

struct alignas(16) Box {                    // of a splat that reaches the image
  u32 row, depth;                           // positive floats order like their bits
  unsigned short left, top, width, height;  // in tiles

  __device__ u32 area() const { return u32(width) * height; }
};

struct Totals {  // zero at the start
  u64 pairs;
  u64 cursor;  // pairs << 32 | boxes, so that one atomic gives both their places in the same order

  __device__ int boxes() const { return int(u32(cursor)); }
};

struct TileCounts {
  Totals* totals;
  Box* boxes;
  u32* first_pairs;  // of each box, ascending
  int* changes;      // [tiles + 1], zero at the start: how many more boxes cover a tile than the one before
};

// The tiles that hold the pixel centres within `radius` of `middle`.
__device__ inline Span tiles_around(float middle, float radius, int pixels) {
  int first = int(clamp(ceilf(middle - radius - 0.5f), 0, pixels));
  int last = int(clamp(floorf(middle + radius - 0.5f), -1, pixels - 1));
  return first <= last ? Span{first / kTile, last / kTile + 1} : Span{0, 0};
}

__device__ inline Box box_of(const Geometry& g, i64 row, const Extent& extent) {
  using Short = unsigned short;
  float half_height = sqrtf(g.reach + kReachMargin) / g.v_dy;
  float half_width = half_height * sqrtf(g.u_dy * g.u_dy + g.v_dy * g.v_dy) / g.u_dx;
  Span across = tiles_around(g.x, half_width, extent.width());
  Span down = tiles_around(g.y, half_height, extent.height());
  return {u32(row),          __float_as_uint(g.depth), Short(across.first),
          Short(down.first), Short(across.size()),     Short(down.size())};
}

// The whole block calls it, with a box in each thread, which may be empty. A box changes the count at both
// ends of each of its rows of tiles. Neighbouring splats share their tiles, so the changes near the block's
// first box are summed in shared memory.
__device__ inline void add_box(const Box& box, const Extent& extent, const TileCounts& counts) {
  constexpr int kCountBits = 16, kSide = 16, kSlots = kSide * kSide;
  __shared__ u64 block_start;
  __shared__ int window[2];
  __shared__ u32 begun[kSlots], ended[kSlots];  // apart, as a warp adds ones to a word in one operation
  auto as_cursor = [](u64 packed) { return packed >> kCountBits << 32 | packed % (1 << kCountBits); };
  const bool listed = box.area() > 0;
  const Scan scan = block_scan<kThreads>(u64(box.area()) << kCountBits | listed);
  if (scan.total == 0) return;

  const bool leads = listed && scan.before == 0;
  u64 start = 0;
  if (leads) {
    window[0] = box.left - kSide / 2 + 1, window[1] = box.top - kSide / 2 + 1;
    start = atomicAdd(&counts.totals->cursor, as_cursor(scan.total));
    atomicAdd(&counts.totals->pairs, scan.total >> kCountBits);
  }
  for (int slot = threadIdx.x; slot < kSlots; slot += kThreads) begun[slot] = ended[slot] = 0;
  __syncthreads();

  const int left = window[0], top = window[1], tiles_across = (extent.width() + kTile - 1) / kTile;
  const int x = box.left - left, y = box.top - top, rows = listed ? box.height : 0;
  if (x >= 0 && x + box.width < kSide && y >= 0 && y + rows <= kSide) {
#pragma unroll 1
    for (int slot = y * kSide + x; slot < (y + rows) * kSide; slot += kSide)
      atomicAdd(&begun[slot], 1u), atomicAdd(&ended[slot + box.width], 1u);
  } else {
    int* change = counts.changes + box.top * tiles_across + box.left;
#pragma unroll 1
    for (int row = 0; row < rows; ++row, change += tiles_across)
      atomicAdd(change, 1), atomicAdd(change + box.width, -1);
  }
  if (leads) block_start = start;
  __syncthreads();

  for (int slot = threadIdx.x; slot < kSlots; slot += kThreads)
    if (int change = begun[slot] - ended[slot])
      atomicAdd(counts.changes + (top + slot / kSide) * tiles_across + left + slot % kSide, change);
  const u64 cursor = block_start + as_cursor(scan.before);
  if (listed) counts.boxes[u32(cursor)] = box, counts.first_pairs[u32(cursor)] = cursor >> 32;
}
