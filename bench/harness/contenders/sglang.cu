// Launches SGLang's fused KDA kernel. Its own launcher stops at 16 heads and picks the settings by
// a fixed rule, so this one instantiates the kernel's template directly.

#include <attention/kda_fused_decode.cuh>

#include <cmath>

// One layer's tensors, as `_Layer` in sglang.py lists them. W is heads * 128.
struct Layer {
  const __nv_bfloat16 *q, *k, *v, *g, *beta, *z;
  const float* conv_weight;  // [3, taps, W]
  const float* conv_bias;    // [3, W]
  const float *a_log, *dt_bias, *norm_weight;
  __nv_bfloat16* window;  // [batch, taps - 1, 3, W]
  float* state;           // [batch, heads, V, K]
  __nv_bfloat16* output;
};

namespace {

template <int kHeads, int kStages>
auto with_flags(bool dependent, bool streaming) {
  using sglang::kda_decode_fusion_many_heads_kernel;
  constexpr bool kLowerBound = false;
  if (dependent) {
    return streaming
               ? kda_decode_fusion_many_heads_kernel<kHeads, kLowerBound, kStages, true, true>
               : kda_decode_fusion_many_heads_kernel<kHeads, kLowerBound, kStages, true, false>;
  }
  return streaming
             ? kda_decode_fusion_many_heads_kernel<kHeads, kLowerBound, kStages, false, true>
             : kda_decode_fusion_many_heads_kernel<kHeads, kLowerBound, kStages, false, false>;
}

template <int kHeads>
auto with_stages(int stages, bool dependent, bool streaming) {
  return stages == 3 ? with_flags<kHeads, 3>(dependent, streaming)
                     : with_flags<kHeads, 4>(dependent, streaming);
}

}  // namespace

// `slots` may be null, which gives each row the slot of its own index.
extern "C" const char* kda_step(cudaStream_t stream, const Layer* layer, const int* slots,
                                int batch, int heads, float norm_eps, int stages, int dependent,
                                int streaming) {
  if (heads != 16 && heads != 32) return "the kernel is built for 16 and 32 heads";
  if (stages != 3 && stages != 4) return "the kernel is built for 3 and 4 stages";
  const auto kernel = heads == 16 ? with_stages<16>(stages, dependent, streaming)
                                  : with_stages<32>(stages, dependent, streaming);
  const int shared_bytes = stages * sglang::kChunkV * sglang::kDimK * sizeof(float);
  cudaError_t status =
      cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, shared_bytes);
  if (status != cudaSuccess) return cudaGetErrorString(status);

  cudaLaunchAttribute overlap{};
  overlap.id = cudaLaunchAttributeProgrammaticStreamSerialization;
  overlap.val.programmaticStreamSerializationAllowed = 1;
  cudaLaunchConfig_t config{};
  config.gridDim = dim3(batch, heads);
  config.blockDim = dim3(sglang::kThreads);
  config.dynamicSmemBytes = shared_bytes;
  config.stream = stream;
  config.attrs = &overlap;
  config.numAttrs = dependent ? 1 : 0;

  const Layer& l = *layer;
  const int width = heads * sglang::kDimK;
  const int filter = sglang::kKernelWidth * width;
  const float unused_lower_bound = 0.0f;
  const float scale = 1.0f / std::sqrt(float{sglang::kDimK});
  status = cudaLaunchKernelEx(
      &config, kernel, l.q, l.k, l.v,
      l.conv_weight, l.conv_weight + filter, l.conv_weight + 2 * filter,
      l.conv_bias, l.conv_bias + width, l.conv_bias + 2 * width,
      l.window, l.window + width, l.window + 2 * width,
      l.a_log, l.g, l.dt_bias, l.beta, l.z, l.norm_weight, slots, l.state, l.output,
      unused_lower_bound, scale, norm_eps,
      // The strides of a row of q, k and v, of g, of beta and of z.
      width, width, heads, width,
      // The strides of a slot's window, of a tap in it, and of a slot's state.
      sglang::kConvStateWidth * 3 * width, 3 * width, width * sglang::kDimV);
  return status == cudaSuccess ? nullptr : cudaGetErrorString(status);
}
