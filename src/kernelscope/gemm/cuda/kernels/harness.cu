// What the tuner needs around a candidate: data, a reference, a comparison and a cold L2.
#include "elements.cuh"

struct Matrix {
    char *data;
    i64 rows, columns, ld, stride, batch, type;
};

#define EACH(index, count) \
    for (i64 index = blockIdx.x * i64(blockDim.x) + threadIdx.x; index < (count); index += i64(gridDim.x) * blockDim.x)

__device__ u64 mix(u64 x) {
    x = (x ^ x >> 30) * 0xbf58476d1ce4e5b9ull;
    x = (x ^ x >> 27) * 0x94d049bb133111ebull;
    return x ^ x >> 31;
}

__device__ i64 place(const Matrix &x, i64 index) {
    i64 column = index / x.rows;
    return index % x.rows + column % x.columns * x.ld + column / x.columns * x.stride;
}

// Normal numbers. Each depends on its place alone, so that the members of a batch may overlap.
extern "C" __global__ void fill(char *data, i64 rows, i64 columns, i64 ld, i64 stride, i64 batch, i64 type, u64 seed,
                                i64 scale) {
    Matrix x{data, rows, columns, ld, stride, batch, type};
    EACH(index, rows * columns * batch) {
        i64 at = place(x, index);
        u64 bits = mix(mix(seed) + at);
        float radius = sqrtf(-2 * __logf((u32(bits) / 256 + 1) / 16777216.f));
        store_element(type, data, at, scale * radius * __cosf(u32(bits >> 32) * 1.4629181e-9f));
    }
}

// Element (i, j) of item b lies at i * step[0] + j * step[1] + b * step[2].
struct View {
    const char *data;
    i64 type, step[3];
    // Inlined into unrolled loops, its choice of type would take the compiler a minute.
    __device__ __noinline__ float at(i64 i, i64 j, i64 b) const {
        return load_element(type, data, i * step[0] + j * step[1] + b * step[2]);
    }
};

struct Problem {
    i64 m, n, k, batch, activation;
    View a, b, c, bias;
    double alpha, beta;
};

__device__ __noinline__ float finish(const Problem &p, double sum, i64 row, i64 column, i64 item) {
    double v = p.alpha * sum;
    if (p.beta) v += p.beta * p.c.at(row, column, item);
    if (p.bias.data) v += p.bias.at(row, 0, 0);
    if (p.activation == 2) v = fmax(v, 0.);
    if (p.activation == 32) v *= .5 * (1 + tanh(0.7978845608028654 * (v + 0.044715 * v * v * v)));
    return v;
}

// Sums in float64. A block makes 64 x 64 results, a thread 4 x 4.
extern "C" __global__ __launch_bounds__(256) void reference(const Problem *problem, float *out) {
    const Problem &p = *problem;
    __shared__ double a[16][65], b[16][65];
    i64 across = (p.m + 63) / 64, down = (p.n + 63) / 64;
    for (i64 tile = blockIdx.x; tile < across * down * p.batch; tile += gridDim.x) {
        i64 m0 = tile % across * 64, n0 = tile / across % down * 64, item = tile / across / down;
        int x = threadIdx.x % 16, y = threadIdx.x / 16;
        double sum[4][4] = {};
        for (i64 k0 = 0; k0 < p.k; k0 += 16) {
            for (int i = y; i < 64; i += 16) {
                a[x][i] = m0 + i < p.m && k0 + x < p.k ? p.a.at(m0 + i, k0 + x, item) : 0;
                b[x][i] = n0 + i < p.n && k0 + x < p.k ? p.b.at(k0 + x, n0 + i, item) : 0;
            }
            __syncthreads();
            for (int k = 0; k < 16; k++)
                for (int i = 0; i < 4; i++)
                    for (int j = 0; j < 4; j++) sum[i][j] += a[k][x + 16 * i] * b[k][y + 16 * j];
            __syncthreads();
        }
#pragma unroll
        for (int e = 0; e < 16; e++) {
            i64 row = m0 + x + 16 * (e / 4), column = n0 + y + 16 * (e % 4);
            if (row < p.m && column < p.n)
                out[(item * p.n + column) * p.m + row] = finish(p, sum[e / 4][e % 4], row, column, item);
        }
    }
}

struct Totals {
    double squares, wanted_squares;
    u64 largest, not_finite, digest, spoiled;
};

// Leaves the output poisoned again, so that `count_spoiled` can then look at its whole allocation.
extern "C" __global__ void compare(char *data, i64 rows, i64 columns, i64 ld, i64 stride, i64 batch, i64 type,
                                   const float *wanted, Totals *totals) {
    Matrix x{data, rows, columns, ld, stride, batch, type};
    Totals own{};
    double largest = 0;
    EACH(index, rows * columns * batch) {
        i64 at = place(x, index);
        float got = load_element(type, data, at);
        if (type == F32) reinterpret_cast<u32 *>(data)[at] = ~0u;
        else reinterpret_cast<u16 *>(data)[at] = 0xffff;
        own.digest += mix(mix(index) + __float_as_uint(got));
        double error = fabs(double(got) - wanted[index]);
        if (!(error < 1e38)) {
            own.not_finite++;
            continue;
        }
        own.squares += error * error;
        own.wanted_squares += double(wanted[index]) * wanted[index];
        largest = fmax(largest, error);
    }
    // Atomics on one address take their turns, so a warp first adds up its own.
    for (int distance = 16; distance; distance /= 2) {
        own.squares += __shfl_xor_sync(~0u, own.squares, distance);
        own.wanted_squares += __shfl_xor_sync(~0u, own.wanted_squares, distance);
        own.not_finite += __shfl_xor_sync(~0u, own.not_finite, distance);
        own.digest += __shfl_xor_sync(~0u, own.digest, distance);
        largest = fmax(largest, __shfl_xor_sync(~0u, largest, distance));
    }
    if (threadIdx.x % 32 || !(own.digest | own.not_finite)) return;
    atomicAdd(&totals->squares, own.squares);
    atomicAdd(&totals->wanted_squares, own.wanted_squares);
    atomicMax(&totals->largest, u64(__double_as_longlong(largest)));
    atomicAdd(&totals->not_finite, own.not_finite);
    atomicAdd(&totals->digest, own.digest);
}

extern "C" __global__ void count_spoiled(const u32 *words, i64 count, Totals *totals) {
    EACH(index, count) if (words[index] != ~0u) atomicAdd(&totals->spoiled, 1);
}

// Reading, unlike writing, leaves no dirty lines for the timed kernel to evict.
extern "C" __global__ void sweep(uint4 *words, i64 count) {
    u32 seen = 0;
    EACH(index, count) seen |= words[index].x ^ words[index].w;
    if (seen) words->x = seen;
}
