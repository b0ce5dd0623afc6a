// Keeps a stream busy for a known number of SM clocks, with a single thread.

#include <cstdint>
#include <cuda_runtime.h>

namespace {

__global__ void spin_kernel(int64_t clocks) {
  const int64_t start = clock64();
  while (clock64() - start < clocks) {
  }
}

}  // namespace

extern "C" const char* spin(cudaStream_t stream, int64_t clocks) {
  spin_kernel<<<1, 1, 0, stream>>>(clocks);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
