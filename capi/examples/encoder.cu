// Feeds the cart-pole's policy f16 features from another library's kernel, as a TensorRT encoder would:
// on that library's stream, in device memory, and with no synchronise between the two. The forces must
// have the bits that the CPU gives for the same features.
//
//   nvcc encoder.cu $(pkg-config --cflags --libs deltastep) -o encoder && ./encoder cartpole.dstep

#include <cuda_fp16.h>
#include <cuda_runtime.h>
#include <deltastep.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <fstream>
#include <iterator>
#include <vector>

namespace {

constexpr int kFrames = 200, kFeatures = 2;

void check(DeltastepStatus status) {
    if (status != DELTASTEP_STATUS_OK) {
        std::fprintf(stderr, "deltastep: %s\n", deltastep_last_error());
        std::exit(2);
    }
}

void check(cudaError_t status) {
    if (status != cudaSuccess) {
        std::fprintf(stderr, "CUDA: %s\n", cudaGetErrorString(status));
        std::exit(2);
    }
}

__host__ __device__ __half feature(int frame, int index) {
    return __float2half(static_cast<float>((frame * (3 + 4 * index)) % 41 - 20) / 512.0f);
}

// It takes its time and then reuses one buffer, so a step that ran too early or too late would show.
__global__ void encode(int frame, __half* features) {
    __nanosleep(50'000);
    features[threadIdx.x] = feature(frame, threadIdx.x);
}

// A policy with its device and its memory.
class Policy {
  public:
    Policy(int gpu, const DeltastepImage* image) {
        DeltastepModelOptions options{};
        options.f16_inputs = 1u << 0;
        check(deltastep_device_open(gpu, device_memory_, sizeof device_memory_, &device_));
        check(deltastep_model_open(device_, image, &options, arena_.data(), arena_.size(), &op));
    }
    Policy(const Policy&) = delete;
    Policy& operator=(const Policy&) = delete;
    ~Policy() {
        deltastep_close(op);
        deltastep_device_close(device_);
    }

    DeltastepOp* op = nullptr;

  private:
    unsigned char device_memory_[DELTASTEP_DEVICE_BYTES];
    std::vector<unsigned char> arena_ = std::vector<unsigned char>(256 << 10);
    DeltastepDevice* device_ = nullptr;
};

std::vector<float> forces_on_the_gpu(const DeltastepImage* image) {
    Policy policy(0, image);
    cudaStream_t stream;
    __half* features;
    float* forces;
    check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    check(cudaMalloc(&features, kFeatures * sizeof(__half)));
    check(cudaMalloc(&forces, kFrames * sizeof(float)));
    for (int frame = 0; frame < kFrames; frame++) {
        encode<<<1, kFeatures, 0, stream>>>(frame, features);
        const DeltastepInput input{features, kFeatures, DELTASTEP_F16, 0};
        const DeltastepOutput output{forces + frame, 1, DELTASTEP_F32, 0};
        check(deltastep_enqueue(policy.op, stream, nullptr, &input, 1, &output, 1));
    }
    std::vector<float> results(kFrames);
    check(cudaMemcpyAsync(results.data(), forces, kFrames * sizeof(float), cudaMemcpyDeviceToHost, stream));
    check(cudaStreamSynchronize(stream));
    check(cudaFree(forces));
    check(cudaFree(features));
    check(cudaStreamDestroy(stream));
    return results;
}

std::vector<float> forces_on_the_cpu(const DeltastepImage* image) {
    Policy policy(DELTASTEP_CPU, image);
    std::vector<float> results(kFrames);
    for (int frame = 0; frame < kFrames; frame++) {
        const __half features[kFeatures] = {feature(frame, 0), feature(frame, 1)};
        const DeltastepInput input{features, kFeatures, DELTASTEP_F16, 0};
        const DeltastepOutput output{&results[frame], 1, DELTASTEP_F32, 0};
        check(deltastep_step(policy.op, nullptr, &input, 1, &output, 1));
    }
    return results;
}

}  // namespace

int main(int count, char** words) {
    std::ifstream file(count == 2 ? words[1] : "", std::ios::binary);
    if (!file) {
        std::fputs("usage: encoder IMAGE\n", stderr);
        return 2;
    }
    const std::vector<char> bytes(std::istreambuf_iterator<char>(file), {});
    unsigned char image_memory[DELTASTEP_IMAGE_BYTES];
    DeltastepImage* image;
    check(deltastep_image_open(bytes.data(), bytes.size(), image_memory, sizeof image_memory, &image));

    const auto gpu = forces_on_the_gpu(image), cpu = forces_on_the_cpu(image);
    const bool same = std::memcmp(gpu.data(), cpu.data(), kFrames * sizeof(float)) == 0;
    std::printf("%d forces, the last %.3f N: %s\n", kFrames, gpu.back(), same ? "the CPU's bits" : "WRONG");
    return same ? 0 : 1;
}
