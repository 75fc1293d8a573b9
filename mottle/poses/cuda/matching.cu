// From descriptors to matches that fit one fundamental matrix. poses/backend.py states what each kernel computes.
#include "gpu/primitives.cuh"

constexpr int kWords = 32;  // of a descriptor

// A thread holds one descriptor, and the block walks through the other picture's in tiles. Distances are exact.
extern "C" __global__ void __launch_bounds__(kThreads)
    nearest(const u32* descriptors, const i64* spans, int ratio_squared_1024ths, int* out) {
  __shared__ Words<4> tile[kThreads * kWords / 4];
  __shared__ int squares[kThreads];
  const i64 *ours = spans + 3 * blockIdx.x, *theirs = spans + 3 * (blockIdx.x ^ 1);
  int row = blockIdx.y * kThreads + threadIdx.x, rows = ours[1], columns = theirs[1];
  if (blockIdx.y * kThreads >= rows) return;
  u32 own[kWords], own_square = 0;
#pragma unroll
  for (int word = 0; word < kWords; ++word) {
    own[word] = descriptors[(ours[0] + min(row, rows - 1)) * kWords + word];
    own_square = __dp4a(own[word], own[word], own_square);
  }
  int best = 1 << 30, rival = 1 << 30, winner = -1;
  for (int start = 0; start < columns; start += kThreads) {
    int size = min(kThreads, columns - start);
    __syncthreads();
    if (threadIdx.x < size) {
      u32 square = 0;
      for (int part = 0; part < kWords / 4; ++part) {
        Words<4> words = Words<4>::load(descriptors + (theirs[0] + start + threadIdx.x) * kWords + 4 * part);
        tile[threadIdx.x * kWords / 4 + part] = words;
#pragma unroll
        for (int i = 0; i < 4; ++i) square = __dp4a(words.at[i], words.at[i], square);
      }
      squares[threadIdx.x] = square;
    }
    __syncthreads();
#pragma unroll 4
    for (int column = 0; column < size; ++column) {
      u32 dot = 0;
#pragma unroll
      for (int part = 0; part < kWords / 4; ++part) {
        Words<4> words = tile[column * kWords / 4 + part];
#pragma unroll
        for (int i = 0; i < 4; ++i) dot = __dp4a(own[4 * part + i], words.at[i], dot);
      }
      int distance = int(own_square) + squares[column] - 2 * int(dot);
      rival = min(rival, max(distance, best));
      if (distance < best) best = distance, winner = start + column;
    }
  }
  if (row < rows) out[ours[2] + row] = 1024ll * best < i64(ratio_squared_1024ths) * rival ? winner : -1;
}

extern "C" __global__ void support(const float* moves, const i64* starts, int* out) {
  i64 first = starts[blockIdx.x], end = starts[blockIdx.x + 1];
  for (i64 row = first + threadIdx.x; row < end; row += kThreads) {
    Floats<6> own = load<6>(moves + 6 * row);
    float c = own.at[4], s = own.at[5], zoom = c * c + s * s;
    int count = 0;
    for (i64 other = first; other < end; ++other) {
      const float* m = moves + 6 * other;
      float x = m[0] - own.at[0], y = m[1] - own.at[1], gap = x * x + y * y;
      float miss_x = m[2] - own.at[2] - (c * x - s * y), miss_y = m[3] - own.at[3] - (s * x + c * y);
      float turn_x = m[4] - c, turn_y = m[5] - s;
      count += gap < kReach * kReach && gap > kReach * kReach / 2500 &&
               4 * (miss_x * miss_x + miss_y * miss_y) < zoom * gap && 4 * (turn_x * turn_x + turn_y * turn_y) < zoom;
    }
    out[row] = count;
  }
}

__device__ inline u32 scrambled(u32 x) {
  x = (x ^ x >> 16) * 0x45d9f3bu;
  x = (x ^ x >> 16) * 0x45d9f3bu;
  return x ^ x >> 16;
}

__device__ inline float determinant(const float* a, const float* b, float weight) {
  float m[9];
  for (int i = 0; i < 9; ++i) m[i] = a[i] + weight * b[i];
  return m[0] * (m[4] * m[8] - m[5] * m[7]) - m[1] * (m[3] * m[8] - m[5] * m[6]) + m[2] * (m[3] * m[7] - m[4] * m[6]);
}

// Two matrices that span those which the seven equations allow, by Gauss-Jordan elimination with column pivots.
__device__ inline void null_space(float (&rows)[7][9], float (&basis)[2][9]) {
  int pivots[7];
  u32 used = 0;
  for (int r = 0; r < 7; ++r) {
    int pivot = __ffs(~used) - 1;
    for (int c = 0; c < 9; ++c)
      if (!(used >> c & 1) && fabsf(rows[r][c]) > fabsf(rows[r][pivot])) pivot = c;
    pivots[r] = pivot, used |= 1u << pivot;
    float scale = 1 / rows[r][pivot];
    for (int c = 0; c < 9; ++c) rows[r][c] *= scale;
    for (int other = 0; other < 7; ++other) {
      float factor = other == r ? 0 : rows[other][pivot];
      for (int c = 0; c < 9; ++c) rows[other][c] -= factor * rows[r][c];
    }
  }
  for (int k = 0; k < 2; ++k) {
    int unused = __ffs(~used) - 1;
    used |= 1u << unused;
    for (int c = 0; c < 9; ++c) basis[k][c] = c == unused;
    for (int r = 0; r < 7; ++r) basis[k][pivots[r]] = -rows[r][unused];
  }
}

// The real x for which a + x b is singular. Returns how many there are.
__device__ inline int singular_weights(const float* a, const float* b, float (&roots)[3]) {
  float at0 = determinant(a, b, 0), above = determinant(a, b, 1), below = determinant(a, b, -1);
  float cubic = determinant(b, b, 0);
  float c2 = ((above + below) / 2 - at0) / cubic, c1 = (above - below) / 2 / cubic - 1, c0 = at0 / cubic;
  float q = (c2 * c2 - 3 * c1) / 9, r = (2 * c2 * c2 * c2 - 9 * c2 * c1 + 27 * c0) / 54;
  if (r * r < q * q * q) {
    float angle = acosf(clamp(r / sqrtf(q * q * q), -1, 1));
    for (int k = 0; k < 3; ++k) roots[k] = -2 * sqrtf(q) * cosf((angle + 6.283185307f * k) / 3) - c2 / 3;
    return 3;
  }
  float u = -copysignf(cbrtf(fabsf(r) + sqrtf(r * r - q * q * q)), r);
  roots[0] = u + q / u - c2 / 3;
  return 1;
}

__device__ inline int count_inliers(const float* f, const float* rays, int count, float limit) {
  int inliers = 0;
  for (const float* m = rays; m < rays + 6 * count; m += 6) {
    float error = 0, slope = 0;
#pragma unroll
    for (int i = 0; i < 3; ++i) {
      float forward = f[3 * i] * m[0] + f[3 * i + 1] * m[1] + f[3 * i + 2] * m[2];
      float backward = f[i] * m[3] + f[i + 3] * m[4] + f[i + 6] * m[5];
      error += forward * m[3 + i], slope += forward * forward + backward * backward;
    }
    inliers += error * error < limit * limit * slope;
  }
  return inliers;
}

// A block for each pair. A sample takes one match from each seventh of them, so none twice.
extern "C" __global__ void __launch_bounds__(kThreads)
    fundamentals(const float* rays, const i64* starts, const float* limits, int samples, int seed, float* out) {
  __shared__ int scores[kThreads];
  int count = starts[blockIdx.x + 1] - starts[blockIdx.x], most = 0;
  rays += 6 * starts[blockIdx.x];
  float best[9] = {};
  for (int sample = threadIdx.x; sample < samples && count >= 7; sample += kThreads) {
    float rows[7][9], basis[2][9], roots[3];
    for (int r = 0; r < 7; ++r) {
      u32 draw = scrambled(scrambled(seed) + 7 * sample + r) % ((count - r + 6) / 7);
      const float* m = rays + 6 * (7 * draw + r);
      for (int c = 0; c < 9; ++c) rows[r][c] = m[3 + c / 3] * m[c % 3];
    }
    null_space(rows, basis);
    int solutions = singular_weights(basis[0], basis[1], roots);
    for (int k = 0; k < solutions; ++k) {
      float f[9];
      for (int i = 0; i < 9; ++i) f[i] = basis[0][i] + roots[k] * basis[1][i];
      int inliers = count_inliers(f, rays, count, limits[blockIdx.x]);
      if (inliers <= most) continue;
      most = inliers;
      for (int i = 0; i < 9; ++i) best[i] = f[i];
    }
  }
  scores[threadIdx.x] = most;
  __syncthreads();
  for (int other = 0; other < kThreads; ++other)
    if (scores[other] > most || (scores[other] == most && other < threadIdx.x)) return;
  for (int i = 0; i < 9; ++i) out[10 * blockIdx.x + i] = best[i];
  out[10 * blockIdx.x + 9] = most;
}
