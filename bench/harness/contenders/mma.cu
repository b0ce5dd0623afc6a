// Issues nothing but mma.sync.m16n8k16 on ones, and writes its sums, so that one left out shows.

#include <cstdint>
#include <cuda_runtime.h>

namespace {

constexpr unsigned kTwoHalfOnes = 0x3C003C00;

// Each warp keeps kChains independent tiles of sums. They start from different values, and `ones`
// is an argument, so that the compiler can neither merge nor fold them.
template <int kChains>
__global__ __launch_bounds__(512) void multiply_kernel(unsigned ones, int rounds, float* totals,
                                                       unsigned* sms) {
  float sums[kChains][4];
#pragma unroll
  for (int i = 0; i < 4 * kChains; ++i) sums[i / 4][i % 4] = i;
#pragma unroll 8
  for (int round = 0; round < rounds; ++round) {
#pragma unroll
    for (int chain = 0; chain < kChains; ++chain) {
      float(&tile)[4] = sums[chain];
      asm volatile(
          "mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 "
          "{%0, %1, %2, %3}, {%4, %4, %4, %4}, {%4, %4}, {%0, %1, %2, %3};"
          : "+f"(tile[0]), "+f"(tile[1]), "+f"(tile[2]), "+f"(tile[3])
          : "r"(ones));
    }
  }
  float total = 0;
#pragma unroll
  for (int i = 0; i < 4 * kChains; ++i) total += sums[i / 4][i % 4] - i;
  totals[blockIdx.x * blockDim.x + threadIdx.x] = total;
  unsigned sm;
  asm volatile("mov.u32 %0, %%smid;" : "=r"(sm));
  if (threadIdx.x == 0) sms[blockIdx.x] = sm;
}

}  // namespace

extern "C" const char* multiply(cudaStream_t stream, float* totals, unsigned* sms, int blocks,
                                int warps, int chains, int rounds) {
  if (chains != 4 && chains != 8 && chains != 16) return "it is built for 4, 8 and 16 chains";
  auto kernel = multiply_kernel<4>;
  if (chains == 8) kernel = multiply_kernel<8>;
  if (chains == 16) kernel = multiply_kernel<16>;
  kernel<<<blocks, 32 * warps, 0, stream>>>(kTwoHalfOnes, rounds, totals, sms);
  const cudaError_t status = cudaGetLastError();
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
