// Reads 16-byte vectors and adds up their words, so that a load that is left out shows.

#include <cstdint>
#include <cuda_runtime.h>

namespace {

// A block takes whole tiles, and has all of a tile's loads in flight at once.
template <int kDepth, bool kStreaming>
__global__ __launch_bounds__(1024) void read_kernel(const uint4* from, int64_t count,
                                                    unsigned* warp_sums) {
  const int64_t tile = int64_t{kDepth} * blockDim.x;
  unsigned sum = 0;
  for (int64_t first = blockIdx.x * tile + threadIdx.x; first < count; first += gridDim.x * tile) {
    uint4 values[kDepth] = {};
#pragma unroll
    for (int i = 0; i < kDepth; ++i) {
      const int64_t index = first + i * blockDim.x;
      if (index < count) values[i] = kStreaming ? __ldcs(from + index) : __ldg(from + index);
    }
#pragma unroll
    for (const uint4& value : values) sum += value.x + value.y + value.z + value.w;
  }
  for (int distance = 16; distance > 0; distance /= 2) sum += __shfl_xor_sync(~0u, sum, distance);
  if (threadIdx.x % 32 == 0) warp_sums[(blockIdx.x * blockDim.x + threadIdx.x) / 32] = sum;
}

}  // namespace

extern "C" const char* read_vectors(cudaStream_t stream, const uint4* from, int64_t count,
                                    unsigned* warp_sums, int blocks, int threads, int depth,
                                    int streaming) {
  if (depth != 4 && depth != 8) return "the kernel is built for depths of 4 and 8";
  const auto kernel = depth == 4 ? (streaming ? read_kernel<4, true> : read_kernel<4, false>)
                                 : (streaming ? read_kernel<8, true> : read_kernel<8, false>);
  kernel<<<blocks, threads, 0, stream>>>(from, count, warp_sums);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
