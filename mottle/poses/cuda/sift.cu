// SIFT's scale space, extrema and histograms (Lowe 2004). poses/backend.py states what each kernel computes.
#include "gpu/primitives.cuh"

constexpr float kTurn = 6.283185307f;

// One direction of a separable blur. The grid's depth is the batch of pictures.
extern "C" __global__ void blur(const float* source, int width, int height, int down, const float* taps,
                                int radius, float* out) {
  int x = blockIdx.x * kThreads + threadIdx.x, y = blockIdx.y;
  if (x >= width) return;
  source += blockIdx.z * width * height, out += blockIdx.z * width * height;
  int at = down ? y : x, last = (down ? height : width) - 1, step = down ? width : 1;
  const float* line = source + (down ? x : y * width);
  float sum = 0;
  for (int tap = -radius; tap <= radius; ++tap) sum += taps[tap + radius] * line[min(max(at + tap, 0), last) * step];
  out[y * width + x] = sum;
}

struct Differences {
  const float* levels;
  int width, plane;

  __device__ float operator()(int x, int y, int level) const {
    const float* at = levels + level * plane + y * width + x;
    return at[plane] - at[0];
  }
};

__device__ inline bool is_extremum(const Differences& d, int x, int y, int level) {
  float value = d(x, y, level), sign = value > 0 ? 1 : -1;
  for (int i = 0; i < 27; ++i)
    if (i != 13 && sign * d(x + i % 3 - 1, y + i / 3 % 3 - 1, level + i / 9 - 1) >= sign * value) return false;
  return true;
}

extern "C" __global__ void extrema(const float* levels, int width, int height, int pictures, const float* least,
                                   int capacity, int* count, float* found) {
  int x = blockIdx.x * kThreads + threadIdx.x + kBorder, y = blockIdx.y + kBorder;
  int picture = blockIdx.z % pictures, s = blockIdx.z / pictures + 1;
  Differences d = {levels + picture * width * height, width, pictures * width * height};
  if (x >= width - kBorder || fabsf(d(x, y, s)) < 0.8f * *least || !is_extremum(d, x, y, s)) return;
  // Fit a quadratic, and move to the neighbouring pixel while its peak lies there.
  for (int attempt = 0; attempt < 3; ++attempt) {
    float value = d(x, y, s);
    float gx = (d(x + 1, y, s) - d(x - 1, y, s)) / 2, xx = d(x + 1, y, s) + d(x - 1, y, s) - 2 * value;
    float gy = (d(x, y + 1, s) - d(x, y - 1, s)) / 2, yy = d(x, y + 1, s) + d(x, y - 1, s) - 2 * value;
    float gs = (d(x, y, s + 1) - d(x, y, s - 1)) / 2, ss = d(x, y, s + 1) + d(x, y, s - 1) - 2 * value;
    float xy = (d(x + 1, y + 1, s) - d(x + 1, y - 1, s) - d(x - 1, y + 1, s) + d(x - 1, y - 1, s)) / 4;
    float xs = (d(x + 1, y, s + 1) - d(x + 1, y, s - 1) - d(x - 1, y, s + 1) + d(x - 1, y, s - 1)) / 4;
    float ys = (d(x, y + 1, s + 1) - d(x, y + 1, s - 1) - d(x, y - 1, s + 1) + d(x, y - 1, s - 1)) / 4;
    float a = yy * ss - ys * ys, b = xs * ys - xy * ss, c = xy * ys - xs * yy;
    float e = xx * ss - xs * xs, f = xy * xs - xx * ys, flat = xx * yy - xy * xy;
    float scale = -1 / (xx * a + xy * b + xs * c);
    float dx = scale * (a * gx + b * gy + c * gs), dy = scale * (b * gx + e * gy + f * gs);
    float ds = scale * (c * gx + f * gy + flat * gs);
    int right = (dx > 0.6f) - (dx < -0.6f), below = (dy > 0.6f) - (dy < -0.6f);
    if ((right || below) && attempt < 2) {
      x += right, y += below;
      continue;
    }
    float contrast = fabsf(value + (gx * dx + gy * dy + gs * ds) / 2), trace = xx + yy;
    bool round = trace * trace * kMaxCurvatureRatio < flat * (kMaxCurvatureRatio + 1) * (kMaxCurvatureRatio + 1);
    if (!(round && contrast >= *least && fabsf(dx) < 1 && fabsf(dy) < 1 && fabsf(ds) < 1)) return;
    int row = atomicAdd(count, 1);
    if (row >= capacity) return;
    float* out = found + 5 * row;
    out[0] = x + dx, out[1] = y + dy, out[2] = s + ds, out[3] = contrast, out[4] = picture;
    return;
  }
}

// The gradients on a square of kSide x kSide samples around the block's point, turned by its angle and spaced by
// three quarters of its scale: their lengths under a Gaussian window of `window` samples, and their angles in turns.
template <int kSide>
__device__ void gradients(const float* pyramid, const i64* planes, const float* points, float window,
                          float* lengths, float* turns) {
  constexpr int kCorners = kSide + 1;
  __shared__ float patch[kCorners * kCorners];
  const float* plane = pyramid + planes[3 * blockIdx.x];
  int width = planes[3 * blockIdx.x + 1], height = planes[3 * blockIdx.x + 2];
  const float* point = points + 4 * blockIdx.x;
  float along = 0.75f * point[2] * cosf(point[3]), aside = 0.75f * point[2] * sinf(point[3]);
  for (int i = threadIdx.x; i < kCorners * kCorners; i += kThreads) {
    float u = i % kCorners - kSide / 2, v = i / kCorners - kSide / 2;
    float x = clamp(point[0] + along * u - aside * v, 0, width - 1);
    float y = clamp(point[1] + aside * u + along * v, 0, height - 1);
    int left = min(int(x), width - 2), top = min(int(y), height - 2);
    const float* at = plane + top * width + left;
    float upper = at[0] + (x - left) * (at[1] - at[0]);
    float lower = at[width] + (x - left) * (at[width + 1] - at[width]);
    patch[i] = upper + (y - top) * (lower - upper);
  }
  __syncthreads();
  for (int i = threadIdx.x; i < kSide * kSide; i += kThreads) {
    const float* at = patch + i / kSide * kCorners + i % kSide;
    float falling = at[kCorners + 1] - at[0], rising = at[1] - at[kCorners];
    float gx = falling + rising, gy = falling - rising;
    float u = i % kSide - (kSide - 1) / 2.0f, v = i / kSide - (kSide - 1) / 2.0f;
    lengths[i] = sqrtf(gx * gx + gy * gy) * expf(-(u * u + v * v) / (2 * window * window));
    turns[i] = atan2f(gy, gx) / kTurn;
  }
  __syncthreads();
}

// How far an angle is from the middle of one of `bins`, in bins.
__device__ inline float from_bin(float turn, int bin, int bins) {
  float gap = turn - float(bin) / bins;
  return fabsf(gap - rintf(gap)) * bins;
}

extern "C" __global__ void directions(const float* pyramid, const i64* planes, const float* points, float* out) {
  constexpr int kSide = 12;
  __shared__ float lengths[kSide * kSide], turns[kSide * kSide];
  gradients<kSide>(pyramid, planes, points, 2, lengths, turns);
  if (threadIdx.x >= kDirections) return;
  float sum = 0;
  for (int i = 0; i < kSide * kSide; ++i) {
    float gap = from_bin(turns[i], threadIdx.x, kDirections), bump = fmaxf(1 - gap * gap / 16, 0);
    sum += lengths[i] * bump * bump;
  }
  out[blockIdx.x * kDirections + threadIdx.x] = sum;
}

// A thread for each of the 4 x 4 cells' 8 bins. A cell is four samples wide and draws on eight.
extern "C" __global__ void describe(const float* pyramid, const i64* planes, const float* points, float* out) {
  static_assert(kThreads == 128);
  constexpr int kSide = 20;
  __shared__ float lengths[kSide * kSide], turns[kSide * kSide];
  gradients<kSide>(pyramid, planes, points, 8, lengths, turns);
  int bin = threadIdx.x % 8, corner = threadIdx.x / 32 * 4 * kSide + threadIdx.x / 8 % 4 * 4;
  float sum = 0;
  for (int v = 0; v < 8; ++v)
    for (int u = 0; u < 8; ++u) {
      int i = corner + v * kSide + u;
      float share = (1 - fabsf(u - 3.5f) / 4) * (1 - fabsf(v - 3.5f) / 4);
      sum += lengths[i] * share * fmaxf(1 - from_bin(turns[i], bin, 8), 0);
    }
  out[blockIdx.x * 128 + threadIdx.x] = sum;
}
