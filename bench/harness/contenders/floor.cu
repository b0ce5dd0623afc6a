// Copies 16-byte vectors and does nothing else. floor.py says why.

#include <algorithm>
#include <cstdint>
#include <cuda_runtime.h>

namespace {

// In the order of _POLICIES in floor.py.
enum Policy { kPlain, kStreaming, kStreamingLoads, kBypassL1 };

template <Policy kPolicy>
__device__ float4 load(const float4* from) {
  if (kPolicy == kStreaming || kPolicy == kStreamingLoads) return __ldcs(from);
  return kPolicy == kBypassL1 ? __ldcg(from) : __ldca(from);
}

template <Policy kPolicy>
__device__ void store(float4* to, float4 value) {
  if (kPolicy == kStreaming) return __stcs(to, value);
  kPolicy == kBypassL1 ? __stcg(to, value) : __stwb(to, value);
}

// A block takes whole tiles, and has all of a tile's loads in flight before it stores any.
template <Policy kPolicy, int kDepth>
__global__ __launch_bounds__(1024) void copy_kernel(const float4* from, float4* to, int tiles) {
  for (int tile = blockIdx.x; tile < tiles; tile += gridDim.x) {
    const int64_t first = int64_t{tile} * kDepth * blockDim.x + threadIdx.x;
    float4 values[kDepth];
#pragma unroll
    for (int i = 0; i < kDepth; ++i) values[i] = load<kPolicy>(from + first + i * blockDim.x);
#pragma unroll
    for (int i = 0; i < kDepth; ++i) store<kPolicy>(to + first + i * blockDim.x, values[i]);
  }
}

using Kernel = void (*)(const float4*, float4*, int);

template <int kDepth>
Kernel with_policy(int policy) {
  switch (policy) {
    case kPlain: return copy_kernel<kPlain, kDepth>;
    case kStreaming: return copy_kernel<kStreaming, kDepth>;
    case kStreamingLoads: return copy_kernel<kStreamingLoads, kDepth>;
    case kBypassL1: return copy_kernel<kBypassL1, kDepth>;
    default: return nullptr;
  }
}

Kernel select_kernel(int depth, int policy) {
  switch (depth) {
    case 1: return with_policy<1>(policy);
    case 2: return with_policy<2>(policy);
    case 4: return with_policy<4>(policy);
    case 8: return with_policy<8>(policy);
    default: return nullptr;
  }
}

}  // namespace

// `max_blocks` of 0 gives each tile a block of its own.
extern "C" const char* copy_state(cudaStream_t stream, const float4* from, float4* to,
                                  int64_t bytes, int threads, int depth, int policy,
                                  int max_blocks) {
  const Kernel kernel = select_kernel(depth, policy);
  if (kernel == nullptr) return "no kernel has this depth and policy";
  const int64_t tile_bytes = int64_t{sizeof(float4)} * threads * depth;
  if (bytes % tile_bytes != 0) return "the state is not a whole number of tiles";
  const int tiles = static_cast<int>(bytes / tile_bytes);
  const int blocks = max_blocks == 0 ? tiles : std::min(tiles, max_blocks);
  kernel<<<blocks, threads, 0, stream>>>(from, to, tiles);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
