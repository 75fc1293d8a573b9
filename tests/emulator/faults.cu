// Kernels with planted faults, to show that the emulator notices them.

extern "C" __global__ void reverse_with_barrier(int* values, int count) {
  __shared__ int copy[64];
  if (threadIdx.x >= count) return;
  copy[threadIdx.x] = values[threadIdx.x];
  __syncthreads();
  values[threadIdx.x] = copy[count - 1 - threadIdx.x];
}

extern "C" __global__ void reverse_without_barrier(int* values, int count) {
  __shared__ int copy[64];
  copy[threadIdx.x] = values[threadIdx.x];
  values[threadIdx.x] = copy[count - 1 - threadIdx.x];
}
