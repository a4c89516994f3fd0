// Varied code, for what the compiler makes of it. Nothing here is run.
typedef unsigned u32;
typedef unsigned long long u64;
typedef long long i64;
#define KERNEL extern "C" __global__ void

__constant__ float weights[64];
__device__ int counter;
extern "C" __device__ int printf(const char*, ...);

template <typename T> __global__ void integers(T* p, T n, int by) {
    T a = p[threadIdx.x], b = p[blockIdx.x + 1], c = p[n];
    p[0] = a / b + a % c + a * b - c;
    p[1] = (a << by) ^ (b >> by) | ~c & 0x55;
    p[2] = min(a, b) + max(a, (T)77) + (a < c ? n : -b) + a / 7 + n * n;
}
template __global__ void integers<int>(int*, int, int);
template __global__ void integers<u32>(u32*, u32, int);
template __global__ void integers<i64>(i64*, i64, int);
template __global__ void integers<u64>(u64*, u64, int);

template <typename T> __global__ void reals(T* p, i64* whole, T scale) {
    T a = p[threadIdx.x], b = p[threadIdx.y + 64];
    p[0] = a / b + sqrt(a) * rsqrt(b) + fma(a, scale, (T)-0.375);
    p[1] = sin(a) + exp(b) + log(fabs(a)) + pow(a, b) + tanh(a) + erf(b);
    p[2] = floor(a) + ceil(b) + trunc(a) + rint(b) + fmin(a, -b) + (isnan(a) ? (T)1e30 : (T)whole[1]);
    whole[0] = (i64)a + (u32)b + (short)(a * b) + __float_as_int((float)(a + weights[threadIdx.x & 63]));
}
template __global__ void reals<float>(float*, i64*, float);
template __global__ void reals<double>(double*, i64*, double);

KERNEL bits(u32* p, unsigned char* bytes, short* halves) {
    u32 a = p[threadIdx.x], b = p[32];
    p[0] = __popc(a) + __clz(b) + __ffs(a) + __brev(b) + __byte_perm(a, b, 0x5140) + __funnelshift_l(a, b, a);
    p[1] = __umulhi(a, b) + __sad(a, b, 3) + __dp4a(a, b, a) + __vabsdiffu4(a, b) + __vmaxs2(a, b) + abs((int)a);
    bytes[a] = bytes[b] + (signed char)bytes[7];
    halves[a] = halves[b] >> 2;
}

KERNEL warps(int* p, float* f, u64* wide) {
    __shared__ int tile[256];
    int a = p[threadIdx.x];
    tile[threadIdx.x] = __shfl_xor_sync(~0u, a, 1) + __shfl_down_sync(~0u, a, p[1]) + __ballot_sync(~0u, a > 3);
    int votes = __syncthreads_count(a) + __syncthreads_or(a & 2) + __any_sync(~0u, a == 9);
    if (a & 1) votes += __match_any_sync(__activemask(), a) + __reduce_add_sync(p[2], a);
    atomicAdd(&tile[a & 255], 1);
    atomicMax(&tile[3], votes);
    __syncthreads();
    atomicAdd(f, 1.5f);
    atomicAdd((double*)wide + 1, 2.0);
    p[3] = atomicCAS(wide, a, votes) + atomicExch(&counter, tile[votes & 255]) + atomicOr(p + 9, a);
    __threadfence();
    __nanosleep(a);
    wide[2] = clock64();
}

KERNEL vectors(const float4* __restrict__ in, float4* out, int n, int at) {
    float own[48];
    for (int i = 0; i < 48; i++) own[i * at % 48] = __ldg(&in[i].y);
    for (int i = blockIdx.x * blockDim.x + threadIdx.x; i < n; i += gridDim.x * blockDim.x) {
        float4 v = __ldcs(in + i);
        v.x = __saturatef(v.x * own[i % 48]) + __expf(v.y) + __sinf(v.z);
        __stwt(out + i, v);
    }
}

KERNEL textures(u64 texture, float* out) {
    float a, b, c, d;
    asm("tex.2d.v4.f32.f32 {%0,%1,%2,%3}, [%4, {%5,%6}];" : "=f"(a), "=f"(b), "=f"(c), "=f"(d) : "l"(texture), "f"(out[0]), "f"(out[1]));
    out[2] = a + b + c + d;
}

__device__ __noinline__ float helper(float x, int n) { return n > 0 ? x * __cosf(x + n) : x; }

KERNEL calls(float* p, int n) {
    p[0] = helper(p[1], n) + helper(p[2], n + 1);
    if (n == 12345) printf("%d\n", n);
}

KERNEL jumps(int* p, int way) {
    int r = p[threadIdx.x];
    asm volatile("{ ways: .branchtargets A, B, C, D; brx.idx %1, ways;"
                 "A: mul.lo.s32 %0, %0, %0; bra END; B: popc.b32 %0, %0; bra END;"
                 "C: brev.b32 %0, %0; bra END; D: div.s32 %0, 99, %0; END: }" : "+r"(r) : "r"(way + r));
    p[0] = r;
}

KERNEL halves(u32* p, float* f) {
    u32 a = p[threadIdx.x], b = p[40], c, d;
    unsigned short e;
    asm("fma.rn.f16x2 %0, %1, %2, %1;" : "=r"(c) : "r"(a), "r"(b));
    asm("max.f16x2 %0, %0, %1; mul.f16x2 %0, %0, %1; fma.rn.relu.bf16x2 %0, %0, %1, %1;" : "+r"(c) : "r"(b));
    asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(d) : "f"(f[0]), "f"(f[1]));
    asm("cvt.rn.satfinite.e4m3x2.f32 %0, %1, %2;" : "=h"(e) : "f"(f[2]), "f"(f[3]));
    asm("cvt.rn.f16x2.e5m2x2 %0, %1;" : "=r"(a) : "h"(e));
    p[0] = a + c + d;
}

KERNEL matrices(u32* p, float* f, double* g) {
    __shared__ u32 tile[1024];
    u32 shared = __cvta_generic_to_shared(tile + 4 * threadIdx.x), a[4];
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16; cp.async.wait_all;" :: "r"(shared), "l"(p + 4 * threadIdx.x));
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0,%1,%2,%3}, [%4];"
                 : "=r"(a[0]), "=r"(a[1]), "=r"(a[2]), "=r"(a[3]) : "r"(shared));
    asm volatile("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0,%1,%2,%3}, {%4,%5,%6,%7}, {%8,%9}, {%0,%1,%2,%3};"
                 : "+f"(f[0]), "+f"(f[1]), "+f"(f[2]), "+f"(f[3]) : "r"(a[0]), "r"(a[1]), "r"(a[2]), "r"(a[3]), "r"(p[0]), "r"(p[1]));
    asm volatile("mma.sync.aligned.m8n8k16.row.col.s32.s8.u8.s32 {%0,%1}, {%2}, {%3}, {%0,%1};"
                 : "+r"(p[2]), "+r"(p[3]) : "r"(a[0]), "r"(a[1]));
    asm volatile("mma.sync.aligned.m8n8k4.row.col.f64.f64.f64.f64 {%0,%1}, {%2}, {%3}, {%0,%1};"
                 : "+d"(g[0]), "+d"(g[1]) : "d"(g[2]), "d"(g[3]));
}

#if __CUDA_ARCH__ >= 900
KERNEL asynchronous(const void* map, u32* p, int x) {
    __shared__ alignas(128) u32 tile[1024];
    __shared__ u64 barrier;
    u32 to = __cvta_generic_to_shared(tile), at = __cvta_generic_to_shared(&barrier), done;
    asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async; barrier.cluster.arrive; barrier.cluster.wait;" :: "r"(at));
    asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], 4096;" :: "r"(at));
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2,%2}], [%3];"
                 :: "r"(to), "l"(map), "r"(x), "r"(at));
    do asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.u32 %0, 1, 0, p; }" : "=r"(done) : "r"(at));
    while (!done);
    asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};" :: "r"(to), "r"(p[0]));
    asm volatile("cp.async.bulk.global.shared::cta.bulk_group [%0], [%1], 256; cp.async.bulk.commit_group;" :: "l"(p), "r"(to));
}
#endif

#if __CUDA_ARCH__ == 900
KERNEL warpgroups(u64 a, u64 b, float* f) {
    float d[4] = {};
    asm volatile("wgmma.fence.sync.aligned;"
                 "wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0,%1,%2,%3}, %4, %5, 1, 1, 1, 0, 1;"
                 "wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 0;"
                 : "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3]) : "l"(a), "l"(b));
    f[threadIdx.x] = d[0] + d[1] + d[2] + d[3];
}
#endif
