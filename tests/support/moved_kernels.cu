// Kernels whose cubins hold code offsets of every kind. Each runs as one block of 128 threads, reads the first 1,024
// words and writes those after them. Every loop is bounded.
typedef unsigned u32;
typedef unsigned long long u64;
extern "C" __device__ int printf(const char*, ...);
#define OUT p[1024 + threadIdx.x]

__device__ __noinline__ u32 mix(u32 x, u32 n) { return n & 1 ? x * 2654435761u >> 3 : x ^ n << 7; }
__device__ __noinline__ u32 divide(u32 x, u32 n) { return __float_as_uint(__uint_as_float(x) / __uint_as_float(n >> 9)); }
__device__ __noinline__ u32 fibonacci(u32 x, u32 n) { return n < 2 ? x + n : fibonacci(x, n - 1) + 3 * fibonacci(x + 1, n - 2); }

template <int N> __global__ void calls(u32* p) {
    u32 x = p[threadIdx.x];
    for (int i = 0; i <= N; i++) x = mix(x, p[i + 200]) + divide(x, p[threadIdx.x + 128 * i]);
    if (N & 1) x += fibonacci(x, threadIdx.x % 5);
    if (N & 2) x += (u32)(((u64)x << 31) / (p[7] | 1)) + __double2hiint(sqrt((double)x));
    if (N == 3 && threadIdx.x == 5) x += printf("");
    OUT = x;
}

__device__ u32 (*table[])(u32, u32) = {mix, divide};

template <int N> __global__ void pointers(u32* p) {
    u32 x = p[threadIdx.x];
    for (int i = 0; i <= N; i++) x += (N & 1 ? table[x >> 9 & 1] : x & 64 ? mix : divide)(x, p[threadIdx.x + 128]);
    OUT = x;
}

template <int N> __global__ void jumps(u32* p) {
    u32 x = p[threadIdx.x];
#pragma unroll
    for (int i = 0; i <= N; i++)
        asm volatile("{ ways: .branchtargets A, B, C, D; brx.idx %1, ways;"
                     "A: mul.lo.s32 %0, %0, %0; bra END; B: popc.b32 %0, %0; bra END;"
                     "C: brev.b32 %0, %0; bra END; D: div.u32 %0, 0xfffffff, %0; END: }"
                     : "+r"(x) : "r"((N & 1 ? p[i + 300] : x + threadIdx.x) & 3));
    OUT = x;
}

template <int N> __global__ void __maxnreg__(32) spills(u32* p) {
    u32 v[30 + 2 * N], x = 0;
#pragma unroll
    for (int i = 0; i < 30 + 2 * N; i++) v[i] = ((volatile u32*)p)[threadIdx.x + 8 * i];
#pragma unroll 1
    for (int round = 0; round < 3; round++)
#pragma unroll
        for (int i = 0; i < 30 + 2 * N; i++) x += v[i] = v[i] * x + round;
    OUT = x;
}

template <int N> __global__ void mbarriers(u32* p) {
    __shared__ alignas(16) u32 tile[128];
    __shared__ u64 barrier;
    u32 at = __cvta_generic_to_shared(&barrier), own = __cvta_generic_to_shared(tile + threadIdx.x), x = 0, done;
    if (!threadIdx.x) asm volatile("mbarrier.init.shared.b64 [%0], 128;" :: "r"(at) : "memory");
    __syncthreads();
    for (int round = 0; round <= N; round++) {
        u64 state;
        asm volatile("cp.async.ca.shared.global [%0], [%1], 4; cp.async.wait_all;" :: "r"(own), "l"(p + 128 * round + threadIdx.x) : "memory");
        asm volatile("mbarrier.arrive.shared.b64 %0, [%1];" : "=l"(state) : "r"(at) : "memory");
#pragma unroll 1
        for (int tries = 0; tries < 100000; tries++) {
            asm volatile("{ .reg .pred p; mbarrier.test_wait.shared.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(at), "l"(state) : "memory");
            if (done) break;
        }
        x = 3 * x + tile[127 - threadIdx.x];
        __syncthreads();
    }
    OUT = x;
}

template <int N> __global__ void warps(u32* p) {
    u32 x = p[threadIdx.x], a = x & 0x3bff3bff;
    float d[4] = {};
    for (int i = 0; i <= N; i++) {
        x += __shfl_xor_sync(~0u, x, 1 << i) + __ballot_sync(~0u, x & 4) + __reduce_max_sync(~0u, x);
        asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.f16.f16.f32 {%0,%1,%2,%3}, {%4,%5,%4,%5}, {%5,%4}, {%0,%1,%2,%3};"
                     : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "r"(a), "r"(x & 0x37ff37ff));
    }
    OUT = x + __float_as_uint(d[0] + d[1] + d[2] + d[3]) + __double2loint(fma((double)x, 1.0001, (double)a));
}

#define FOUR(K) template __global__ void K<0>(u32*); template __global__ void K<1>(u32*); \
    template __global__ void K<2>(u32*); template __global__ void K<3>(u32*);
FOUR(calls) FOUR(pointers) FOUR(jumps) FOUR(spills) FOUR(mbarriers) FOUR(warps)
