// Prints what `scale` makes of its module's variables: by a launch, by a graph, or not at all.
#include <cstdio>
#include <cstdlib>
#include <string>

#define CHECK(call) if (cudaError_t error = (call)) printf("line %d: %s\n", __LINE__, cudaGetErrorName(error)), exit(1)

__constant__ float start;
__device__ float step = 100, result;

extern "C" __global__ void scale() { result = __fadd_rn(__fmul_rn(start, 3.0f), step); }
extern "C" __global__ void advance() { step += 1; }

int main(int, char **arguments) {
    std::string how = arguments[1];
    float value = 2;
    cudaStream_t stream;
    cudaGraph_t graph;
    cudaGraphExec_t exec;
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaMemcpyToSymbol(start, &value, sizeof value));
    advance<<<1, 1, 0, stream>>>();
    if (how == "launch") scale<<<1, 1, 0, stream>>>();
    else {
        CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
        scale<<<1, 1, 0, stream>>>();
        CHECK(cudaStreamEndCapture(stream, &graph));
        CHECK(cudaGraphInstantiate(&exec, graph));
        if (how == "graph") CHECK(cudaGraphLaunch(exec, stream));
    }
    CHECK(cudaGetLastError());
    CHECK(cudaDeviceSynchronize());
    CHECK(cudaMemcpyFromSymbol(&value, result, sizeof value));
    printf("%g\n", value);
}
