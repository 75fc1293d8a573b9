// One moving Gaussian at one time, and the derivative of that. scene/motion.py defines it.
//
// Settings: kTerms (zero in a static scene), kTurns, kFourier, kForever, kHigherPowerPace.
#include "rasterizer/cuda/arrays.cuh"
#include "rasterizer/cuda/vector.cuh"

constexpr bool kMoves = kTerms > 0;
constexpr int kTravelAt = 2, kTurningAt = kTravelAt + 3 * kTerms, kMotionValues = kTurningAt + 4 * kTurns;

enum MotionPart { kTime, kLifetime, kTravel, kTurning };

struct Term {
  float value, slope;  // the slope is by the distance from the Gaussian's own time
  float unit;          // of its coefficient's rate; see training/problem.py
};

struct Slice {
  const float* values;
  float time, away, log_lifetime, inverse_lifetime;

  __device__ Slice(const Columns& columns, i64 row, float at)
      : values(columns.of[kMotion] + kMotionValues * row), time(at) {
    away = time - values[0], log_lifetime = values[1], inverse_lifetime = expf(-log_lifetime);
  }

  __device__ float fade() const {
    float lifetimes = away * inverse_lifetime;
    return is_finite(log_lifetime) && is_finite(away) ? expf(-0.5f * lifetimes * lifetimes) : 0;
  }

  // A lifetime counts as no more than half the clip.
  __device__ float briefness() const { return fmaxf(inverse_lifetime, 2); }

  template <class Visit>
  __device__ void for_each_term(Visit visit) const {
    Term term = {away, 1, briefness()};
    float sine = 0, cosine = 1, step_sine = 0, step_cosine = 1;
    if (kFourier) step_sine = sinf(3.14159265f * time), step_cosine = cosf(3.14159265f * time);
#pragma unroll
    for (int k = 0; k < kTerms; ++k) {
      visit(k, term);
      float next = sine * step_cosine + cosine * step_sine;
      cosine = cosine * step_cosine - sine * step_sine, sine = next;
      term = kFourier
                 ? Term{sine, 0, 1}
                 : Term{term.value * away, (k + 2) * term.value, kHigherPowerPace * term.unit * briefness()};
    }
  }

  __device__ void move(Vector& mean, Floats<4>& rotation) const {
    for_each_term([&](int k, Term term) {
      mean = mean + term.value * vector_at(values + kTravelAt + 3 * k);
      if (k < kTurns)
        for (int i = 0; i < 4; ++i) rotation.at[i] += term.value * values[kTurningAt + 4 * k + i];
    });
  }

  // Hands the sink each value's gradient, and the unit in which Adam moves it: zero in a still row. The sink
  // may change a value as soon as it has it.
  template <class Sink>
  __device__ void pass_back(const Sink& sink, i64 row, Vector mean_grad, Floats<4> rotation_grad,
                            float log_opacity_grad) const {
    float lifetimes = away * inverse_lifetime, time_grad = log_opacity_grad * lifetimes * inverse_lifetime;
    float moves = log_lifetime < kForever, travel_grad[] = {mean_grad.x, mean_grad.y, mean_grad.z};
    i64 start = kMotionValues * row;
    for_each_term([&](int k, Term term) {
      auto pass = [&](int index, MotionPart part, float grad) {
        time_grad -= term.slope * values[index] * grad;
        sink.apply_motion(start + index, part, term.value * grad, moves * term.unit);
      };
      for (int i = 0; i < 3; ++i) pass(kTravelAt + 3 * k + i, kTravel, travel_grad[i]);
      if (k < kTurns)
        for (int i = 0; i < 4; ++i) pass(kTurningAt + 4 * k + i, kTurning, rotation_grad.at[i]);
    });
    sink.apply_motion(start, kTime, time_grad, moves / briefness());
    sink.apply_motion(start + 1, kLifetime, log_opacity_grad * lifetimes * lifetimes, moves);
  }
};
