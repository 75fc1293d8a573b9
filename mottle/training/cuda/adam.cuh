// Adam on one value, with both moments in one word as training/optim/moments.py lays them out.
//
// Settings: kBeta1, kBeta2, kEpsilon, kSecondBits.
#include "gpu/primitives.cuh"

constexpr u32 kSecondMask = (1u << kSecondBits) - 1;
constexpr int kSecondShift = 31 - kSecondBits;

__device__ inline float finite_or_zero(float x) { return is_finite(x) ? x : 0; }

// Updates the moments, and returns how far the value falls at a learning rate of 1.
__device__ inline float adam_move(float& first, float& second, float gradient, float beta1, float beta2,
                                  float epsilon) {
  first = beta1 * first + (1 - beta1) * gradient;
  second = beta2 * second + (1 - beta2) * gradient * gradient;
  return first * fast_reciprocal(sqrtf(second) + epsilon);
}

// The same with packed moments. The word travels as a float, so that it shares the values' vector loads; no
// arithmetic is done on it.
__device__ inline float adam_move(float& word, float gradient, float beta1, float beta2, float epsilon) {
  u32 bits = __float_as_uint(word);
  float first = __uint_as_float(bits & ~kSecondMask),
        second = __uint_as_float((bits & kSecondMask) << kSecondShift);
  float move = adam_move(first, second, gradient, beta1, beta2, epsilon);
  u32 high = (__float_as_uint(first) + (1u << (kSecondBits - 1))) & ~kSecondMask;
  u32 low = (__float_as_uint(second) + (1u << (kSecondShift - 1))) >> kSecondShift & kSecondMask;
  word = __uint_as_float(high | low);
  return move;
}
