// Adam on one value, with both moments in one word as training/optim/moments.py lays them out.
//
// Settings: kBeta1, kBeta2, kEpsilon, kSecondBits.
#include "gpu/primitives.cuh"

constexpr u32 kSecondMask = (1u << kSecondBits) - 1;
constexpr int kSecondShift = 31 - kSecondBits;

// Updates the moments, and returns how far the value falls at a rate of 1. The word travels as a float, so
// that it shares the values' vector loads; no arithmetic is done on it.
__device__ inline float adam_move(float& word, float gradient, float beta1 = kBeta1, float beta2 = kBeta2,
                                  float epsilon = kEpsilon) {
  u32 bits = __float_as_uint(word);
  float first = beta1 * __uint_as_float(bits & ~kSecondMask) + (1 - beta1) * gradient;
  float second =
      beta2 * __uint_as_float((bits & kSecondMask) << kSecondShift) + (1 - beta2) * gradient * gradient;
  u32 high = (__float_as_uint(first) + (1u << (kSecondBits - 1))) & ~kSecondMask;
  u32 low = (__float_as_uint(second) + (1u << (kSecondShift - 1))) >> kSecondShift & kSecondMask;
  word = __uint_as_float(high | low);
  return first * fast_reciprocal(sqrtf(second) + epsilon);
}
