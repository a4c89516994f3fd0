// Products with few columns (a linear layer on a few tokens), which only have to stream A once.
// Both A and B run along k, in aligned 16-byte pieces. Every size is a compile-time constant,
// but with ELASTIC the call may have fewer than N columns.
//
// A block is GROUPS groups of K_WARPS warps. A group owns ROWS rows of A, its warps share k out, and their
// sums meet in shared memory in a fixed order.
#include "elements.cuh"

constexpr int PER_PIECE = 16 / unit_of(TYPE), PIECES = K / PER_PIECE;

__device__ inline uint4 load_once(const uint4 *from) {
    uint4 v;
    asm volatile("ld.global.L1::no_allocate.L2::128B.v4.u32 {%0,%1,%2,%3}, [%4];"
                 : "=r"(v.x), "=r"(v.y), "=r"(v.z), "=r"(v.w) : "l"(from));
    return v;
}

__device__ inline const uint4 *row_of(const char *a, i64 row) {
    // Rows past the end repeat the last, and are never stored.
    return reinterpret_cast<const uint4 *>(a + (M % (GROUPS * ROWS) ? min(row, i64(M - 1)) : row) * LDA * unit_of(TYPE));
}

__device__ inline const uint4 *column_of(const char *b, int column, int columns) {
    // Likewise for columns.
    return reinterpret_cast<const uint4 *>(b + i64(ELASTIC ? min(column, columns - 1) : column) * LDB * unit_of(TYPE));
}

#if MMA

// The order of k is free as long as A and B agree, so each lane feeds its 16 bytes straight to two MMAs.
__device__ inline void mma(float (&sum)[4], u32 a0, u32 a1, u32 a2, u32 a3, u32 b0, u32 b1) {
#define MMA_OF(type)                                                                                          \
    asm("mma.sync.aligned.m16n8k16.row.col.f32." type "." type ".f32 {%0,%1,%2,%3},{%4,%5,%6,%7},{%8,%9},{%0,%1,%2,%3};" \
        : "+f"(sum[0]), "+f"(sum[1]), "+f"(sum[2]), "+f"(sum[3]) : "r"(a0), "r"(a1), "r"(a2), "r"(a3), "r"(b0), "r"(b1))
    if (TYPE == BF16) MMA_OF("bf16");
    else MMA_OF("f16");
}

__device__ inline void accumulate(const char *a, const char *b, int columns, i64 first_row, int warp,
                                  float (&out)[N][ROWS]) {
    constexpr int TILES = ROWS / 16, WIDTH = (N + 7) / 8, STEP = K_WARPS * UNROLL * 4;
    int line = threadIdx.x % 32 / 4, quarter = threadIdx.x % 4;
    float sum[TILES][WIDTH][4] = {};
#pragma unroll 1
    for (int start = warp * UNROLL * 4; start < PIECES; start += STEP) {
        uint4 w[UNROLL][2 * TILES] = {}, x[UNROLL][WIDTH] = {};
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            int piece = start + 4 * u + quarter;
            if (PIECES % (UNROLL * 4) && piece >= PIECES) continue;
#pragma unroll
            for (int r = 0; r < 2 * TILES; r++) w[u][r] = load_once(row_of(a, first_row + 8 * r + line) + piece);
#pragma unroll
            for (int j = 0; j < WIDTH; j++)
                if (8 * j + line < N) x[u][j] = column_of(b, 8 * j + line, columns)[piece];
        }
#pragma unroll
        for (int e = 0; e < UNROLL * TILES * WIDTH; e++) {
            int u = e / (TILES * WIDTH), t = e / WIDTH % TILES, j = e % WIDTH;
            const uint4 &top = w[u][2 * t], &bottom = w[u][2 * t + 1], &v = x[u][j];
            mma(sum[t][j], top.x, bottom.x, top.y, bottom.y, v.x, v.y);
            mma(sum[t][j], top.z, bottom.z, top.w, bottom.w, v.z, v.w);
        }
    }
#pragma unroll
    for (int e = 0; e < TILES * WIDTH * 4; e++) {
        int t = e / (WIDTH * 4), j = e / 4 % WIDTH, column = 8 * j + 2 * quarter + e % 2;
        if (column < N) out[column][16 * t + line + e % 4 / 2 * 8] = sum[t][j][e % 4];
    }
}

#else

__device__ inline float part(const uint4 &piece, int index) {
    u32 words[4] = {piece.x, piece.y, piece.z, piece.w};
    if (TYPE == F32) return __uint_as_float(words[index]);
    u32 word = words[index / 2];
    if (TYPE == F16) return from_half(index % 2 ? word >> 16 : word);
    return __uint_as_float(index % 2 ? word & 0xffff0000 : word << 16);
}

__device__ inline void accumulate(const char *a, const char *b, int columns, i64 first_row, int warp,
                                  float (&out)[N][ROWS]) {
    constexpr int STEP = K_WARPS * 32;
    float sum[N][ROWS] = {};
#pragma unroll 1
    for (int start = warp * 32 + threadIdx.x % 32; start < PIECES; start += UNROLL * STEP) {
        uint4 w[UNROLL][ROWS] = {}, x[UNROLL][N] = {};
#pragma unroll
        for (int u = 0; u < UNROLL; u++) {
            int piece = start + u * STEP;
            if (PIECES % (UNROLL * STEP) && piece >= PIECES) continue;
#pragma unroll
            for (int r = 0; r < ROWS; r++) w[u][r] = load_once(row_of(a, first_row + r) + piece);
#pragma unroll
            for (int j = 0; j < N; j++) x[u][j] = column_of(b, j, columns)[piece];
        }
#pragma unroll
        for (int e = 0; e < UNROLL * PER_PIECE * N * ROWS; e++) {
            int r = e % ROWS, j = e / ROWS % N, i = e / (ROWS * N) % PER_PIECE, u = e / (ROWS * N * PER_PIECE);
            sum[j][r] = fmaf(part(w[u][r], i), part(x[u][j], i), sum[j][r]);
        }
    }
#pragma unroll
    for (int e = 0; e < N * ROWS; e++) {
        float value = sum[e / ROWS][e % ROWS];
        for (int distance = 16; distance; distance /= 2) value += __shfl_xor_sync(~0u, value, distance);
        if (threadIdx.x % 32 == 0) out[e / ROWS][e % ROWS] = value;
    }
}

#endif

// Without the 1, the compiler saves registers by holding loads back.
extern "C" __global__ __launch_bounds__(GROUPS * K_WARPS * 32, 1) void few_rows(
    const char *a, const char *b, const char *c, char *d, const char *bias, float alpha, float beta, u32 prefetch,
    int columns) {
    __shared__ float partial[GROUPS][K_WARPS][N][ROWS];
    i64 item = blockIdx.y, block_row = i64(blockIdx.x) * GROUPS * ROWS;
    a += item * STRIDE_A * unit_of(TYPE);
    b += item * STRIDE_B * unit_of(TYPE);
    for (int row = threadIdx.x; prefetch && row < GROUPS * ROWS; row += GROUPS * K_WARPS * 32)
        prefetch_bytes(row_of(a, block_row + row), prefetch);
    await_predecessor();
    admit_successor();
    int group = threadIdx.x / 32 / K_WARPS, warp = threadIdx.x / 32 % K_WARPS;
    accumulate(a, b, columns, block_row + group * ROWS, warp, partial[group][warp]);
    __syncthreads();

    for (int e = threadIdx.x; e < N * GROUPS * ROWS; e += GROUPS * K_WARPS * 32) {
        int within = e % (GROUPS * ROWS);
        i64 row = block_row + within, column = e / (GROUPS * ROWS);
        if (row >= M || (ELASTIC && column >= columns)) continue;
        float value = 0;
        for (int w = 0; w < K_WARPS; w++) value += partial[within / ROWS][w][column][within % ROWS];
        value *= alpha;
        if (HAS_BETA) value += beta * load_element(C_TYPE, c, item * STRIDE_C + column * LDC + row);
        if (BIAS_TYPE >= 0) value += load_element(BIAS_TYPE, bias, row);
        store_element(D_TYPE, d, item * STRIDE_D + column * LDD + row, value);
    }
}
