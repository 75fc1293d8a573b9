// Sines of an angle in whole turns. Taking those off is exact, and within half a turn the GPU's fast sine is good
// to about 1e-6.
#include "gpu/primitives.cuh"

constexpr float kTurn = 6.283185307179586f;

#ifdef MOTTLE_EMULATED
__device__ inline float sine_of_turns(float turns) { return sinf(kTurn * (turns - rintf(turns))); }
__device__ inline float cosine_of_turns(float turns) { return cosf(kTurn * (turns - rintf(turns))); }
#else
__device__ inline float sine_of_turns(float turns) { return __sinf(kTurn * (turns - rintf(turns))); }
__device__ inline float cosine_of_turns(float turns) { return __cosf(kTurn * (turns - rintf(turns))); }
#endif
