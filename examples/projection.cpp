// A plain cuBLAS program: an fp16 projection onto an odd-sized vocabulary, from two threads at once.
// One thread launches directly; the other captures a CUDA graph on a new stream and replays it.
//
//   nvcc examples/projection.cpp -lcublas -o projection
//   kernelscope optimize --metric '([0-9.]+) ms' -- ./projection
#include <cublas_v2.h>
#include <cuda_fp16.h>
#include <cuda_runtime.h>

#include <chrono>
#include <cmath>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <thread>
#include <vector>

#define CHECK(call) \
    if (int status = (call)) std::fprintf(stderr, "%s: status %d\n", #call, status), std::exit(1)

constexpr int M = 20001, N = 512, K = 1023, CALLS = 100;

struct Matrix {
    std::vector<__half> host;
    __half *device;
    Matrix(size_t count, unsigned seed) : host(count) {
        std::minstd_rand random(seed);
        for (auto &value : host) value = __float2half(random() % 2001 / 1000.f - 1);
        CHECK(cudaMalloc(&device, 2 * count));
        CHECK(cudaMemcpy(device, host.data(), 2 * count, cudaMemcpyHostToDevice));
    }
};

struct Lane {
    const Matrix &weights;
    Matrix x, y;
    cublasHandle_t handle;
    cudaStream_t stream;

    Lane(const Matrix &weights, unsigned seed) : weights(weights), x(N * K, seed), y(size_t(M) * N, seed) {
        CHECK(cublasCreate(&handle));
        CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        CHECK(cublasSetStream(handle, stream));
    }

    void project() {
        float one = 1, zero = 0;
        CHECK(cublasGemmEx(handle, CUBLAS_OP_T, CUBLAS_OP_N, M, N, K, &one, weights.device, CUDA_R_16F, K, x.device,
                           CUDA_R_16F, K, &zero, y.device, CUDA_R_16F, M, CUBLAS_COMPUTE_32F, CUBLAS_GEMM_DEFAULT));
    }

    bool is_right() {
        CHECK(cudaMemcpy(y.host.data(), y.device, 2 * y.host.size(), cudaMemcpyDeviceToHost));
        for (size_t at = 0; at < y.host.size(); at += 4999) {
            double sum = 0;
            for (int k = 0; k < K; k++)
                sum += double(__half2float(weights.host[at % M * K + k])) * __half2float(x.host[at / M * K + k]);
            if (!(std::fabs(__half2float(y.host[at]) - sum) < 0.05)) return false;
        }
        return true;
    }
};

int main() {
    Matrix weights(size_t(M) * K, 1);
    Lane direct(weights, 2), replayed(weights, 3);
    CHECK(cudaDeviceSynchronize());
    direct.project();
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamBeginCapture(replayed.stream, cudaStreamCaptureModeGlobal));
    replayed.project();
    CHECK(cudaStreamEndCapture(replayed.stream, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph, 0));
    CHECK(cudaGraphDestroy(graph));
    CHECK(cudaDeviceSynchronize());

    auto began = std::chrono::steady_clock::now();
    std::thread other([&] {
        for (int i = 0; i < CALLS; i++) CHECK(cudaGraphLaunch(executable, replayed.stream));
    });
    for (int i = 0; i < CALLS; i++) direct.project();
    other.join();
    CHECK(cudaDeviceSynchronize());
    std::chrono::duration<double, std::milli> took = std::chrono::steady_clock::now() - began;
    bool right = direct.is_right() && replayed.is_right();
    std::printf("%.3f ms, results %s\n", took.count(), right ? "right" : "WRONG");
    return !right;
}
