// Graphs whose results change if any kernel starts too early. Prints a checksum for each, or for 0 replays a chain's time.
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <random>
#include <vector>

#define CHECK(call) if (cudaError_t error = (call)) printf("line %d: %s\n", __LINE__, cudaGetErrorName(error)), exit(1)

constexpr unsigned BLOCKS = 8, THREADS = 128, N = BLOCKS * THREADS, NODES = 24;
// Row 0 is the input. Node i writes row i, and reads row NODES + i last of all.
unsigned *memory, *checksum;
cudaStream_t stream;
unsigned *row(unsigned index) { return memory + index * N; }

template <typename T> __device__ void work(unsigned *out, const T *a, const T *b, volatile unsigned *late, unsigned cycles) {
    unsigned i = blockIdx.x * THREADS + threadIdx.x, value = a[(i * 5 + THREADS) % N] * 2654435761u + b[N - 1 - i];
    for (long long began = clock64(); clock64() - began < cycles;) {}
    out[i] = (value ^ value >> 15) + late[i];
}

__global__ void mix(unsigned *out, const unsigned *__restrict__ a, const unsigned *b, unsigned *late, unsigned cycles, unsigned *) {
    work(out, a, b, late, cycles);
}

// The program's own PDL. Its predecessor has no trigger, so that has read its late row before this starts.
__global__ void early(unsigned *out, const unsigned *a, const unsigned *b, unsigned *late, unsigned cycles, unsigned *theirs) {
    theirs[blockIdx.x * THREADS + threadIdx.x] += 1;
    asm volatile("griddepcontrol.wait;" ::: "memory");
    work<volatile unsigned>(out, a, b, late, cycles);
}

__global__ void fold(unsigned *memory, unsigned *checksum) {
    unsigned i = blockIdx.x * THREADS + threadIdx.x, sum = 0;
    for (unsigned index = 1; index < NODES; index++) sum = sum * 31 + memory[index * N + i];
    atomicAdd(checksum, sum * (2 * i + 1));
    memory[i] = memory[i] * 69069 + i + 1;
}

template <typename Step> void report(const char *name, int number, int repeats, Step step) {
    unsigned value;
    CHECK(cudaMemsetAsync(memory, 0, (2 * NODES * N + 1) * sizeof value, stream));
    for (int i = 0; i < repeats; i++) step(), fold<<<BLOCKS, THREADS, 0, stream>>>(memory, checksum);
    CHECK(cudaGetLastError());
    CHECK(cudaStreamSynchronize(stream));
    CHECK(cudaMemcpy(&value, checksum, sizeof value, cudaMemcpyDeviceToHost));
    printf("%s %d: %08x\n", name, number, value);
}

void replay(const char *name, int number, int repeats, cudaGraphExec_t exec) {
    report(name, number, repeats, [=] { CHECK(cudaGraphLaunch(exec, stream)); });
}

cudaGraphExec_t instantiate(cudaGraph_t graph) {
    cudaGraphExec_t exec;
    CHECK(cudaGraphInstantiate(&exec, graph));
    return exec;
}

// With `own_pdl`, every fourth kernel is `early`.
void launch_chain(unsigned cycles, unsigned back, bool own_pdl) {
    cudaLaunchAttribute pdl = {cudaLaunchAttributeProgrammaticStreamSerialization};
    pdl.val.programmaticStreamSerializationAllowed = 1;
    for (unsigned i = 1; i < NODES; i++) {
        bool is_early = own_pdl && i % 4 == 0;
        cudaLaunchConfig_t config = {BLOCKS, THREADS, 0, stream, &pdl, is_early};
        CHECK(cudaLaunchKernelEx(&config, is_early ? early : mix, row(i), row(i - 1), row(i > back ? i - back : 0), row(NODES + i),
                                 cycles, row(NODES + i - 1)));
    }
}

cudaGraph_t capture_chain(unsigned cycles, unsigned back, bool own_pdl = false) {
    cudaGraph_t graph;
    CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    launch_chain(cycles, back, own_pdl);
    CHECK(cudaStreamEndCapture(stream, &graph));
    return graph;
}

// Forks, joins, copies and the program's own PDL.
cudaGraph_t draw(unsigned seed) {
    std::mt19937 random(seed);
    cudaGraph_t graph;
    cudaGraphNode_t nodes[NODES];
    unsigned parents[NODES] = {};
    bool takes_early[NODES] = {};
    CHECK(cudaGraphCreate(&graph, 0));
    for (unsigned i = 1; i < NODES; i++) {
        unsigned kind = random() % 8, parent = parents[i] = random() % 4 ? i - 1 : random() % i, cycles = random() % 8000;
        unsigned other = kind == 0 ? random() % i : parents[parent];
        bool is_early = kind == 1 && takes_early[parent];
        unsigned *out = row(i), *a = row(parent), *b = row(other), *late = row(NODES + i), *theirs = row(NODES + parent);
        void *arguments[] = {&out, &a, &b, &late, &cycles, &theirs};
        cudaKernelNodeParams kernel = {(void *)(is_early ? early : mix), BLOCKS, THREADS, 0, arguments};
        if (kind == 2) {
            CHECK(cudaGraphAddMemcpyNode1D(&nodes[i], graph, nullptr, 0, out, a, N * sizeof *a, cudaMemcpyDeviceToDevice));
        } else CHECK(cudaGraphAddKernelNode(&nodes[i], graph, nullptr, 0, &kernel));
        takes_early[i] = kind != 2, takes_early[parent] &= !is_early;
        cudaGraphEdgeData edge = {};
        if (is_early) edge.from_port = cudaGraphKernelNodePortProgrammatic, edge.type = cudaGraphDependencyTypeProgrammatic;
        if (parent) CHECK(cudaGraphAddDependencies(graph, &nodes[parent], &nodes[i], &edge, 1));
        if (kind == 0 && other && other != parent) CHECK(cudaGraphAddDependencies(graph, &nodes[other], &nodes[i], nullptr, 1));
    }
    return graph;
}

void change(int repeats) {
    cudaGraph_t graph = capture_chain(3000, 2), clone;
    cudaGraphExec_t exec = instantiate(graph);
    cudaGraphNode_t from[NODES], to[NODES];
    cudaGraphExecUpdateResultInfo info;
    cudaKernelNodeParams kernel;
    size_t count = NODES;
    // With no edge data, this fails if an edge of ours was left in the graph.
    CHECK(cudaGraphGetEdges(graph, from, to, nullptr, &count));
    CHECK(cudaGraphClone(&clone, graph));
    replay("clone", count, repeats, instantiate(clone));
    CHECK(cudaGraphExecUpdate(exec, capture_chain(3000, 3), &info));
    replay("update", 0, repeats, exec);
    count = NODES;
    CHECK(cudaGraphGetNodes(graph, to, &count));
    CHECK(cudaGraphKernelNodeGetParams(to[5], &kernel));
    CHECK(cudaGraphExecKernelNodeSetParams(exec, to[5], &kernel));
    replay("node update", 0, repeats, exec);
}

int main(int, char **arguments) {
    int repeats = atoi(arguments[1]);
    CHECK(cudaStreamCreate(&stream));
    CHECK(cudaMalloc(&memory, (2 * NODES * N + 1) * sizeof *memory));
    checksum = row(2 * NODES);
    if (!repeats) {
        cudaGraphExec_t exec = instantiate(capture_chain(0, 2));
        replay("warm-up", 0, 100, exec);
        auto began = std::chrono::steady_clock::now();
        replay("timed", 0, 2000, exec);
        return !printf("%.3f ms\n", std::chrono::duration<double, std::milli>(std::chrono::steady_clock::now() - began).count());
    }
    replay("chain", 0, repeats, instantiate(capture_chain(3000, 2)));
    repeats = repeats / 100 + 1;
    replay("captured own PDL", 0, repeats, instantiate(capture_chain(8000, 2, true)));
    report("own PDL in a stream", 0, repeats, [] { launch_chain(30000, 2, true); });
    change(repeats);
    for (int seed = 0; seed < 40; seed++) replay("drawn", seed, repeats, instantiate(draw(seed)));
}
