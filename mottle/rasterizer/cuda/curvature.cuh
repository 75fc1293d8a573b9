// A splat's sums for the diagonal of J^T W J. rasterizer/jacobian.py defines them.

// Powers of u and v are ordered by degree, and within one by the power of v: 1, u, v, u^2, u v, v^2, u^3 ...
struct alignas(16) Curvature {
  float shape[15], mixed[3][6], color[3];
};

constexpr int kCurvatureSums = sizeof(Curvature) / sizeof(float);

__device__ constexpr int first_of_degree(int degree) { return degree * (degree + 1) / 2; }

// Where the product of two of the first six powers lies.
__device__ constexpr int product_of_terms(int i, int j) {
  int degree_i = (i > 0) + (i > 2), degree_j = (j > 0) + (j > 2);
  return first_of_degree(degree_i + degree_j) + i - first_of_degree(degree_i) + j - first_of_degree(degree_j);
}
