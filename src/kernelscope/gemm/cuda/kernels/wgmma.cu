// A tiled product of 16-bit matrices for Hopper. One thread feeds a ring of STAGES buffers through the copy
// engine, and GROUPS warpgroups each multiply REPEATS slabs of 64 rows by TILE_N columns. Sizes are arguments.
//
// A cluster has ACROSS_M x ACROSS_N blocks that share their loads, times SPLIT that share k out and add their
// sums in a fixed order. With PARTS, a block takes tile after tile and stores each in that many parts from a
// buffer of its own. Without, it has one tile, and the ring serves as that buffer. With two TEAMS, the
// warpgroups take whole tiles in turns, so that one stores while the other multiplies.
//
// sources/wgmma/ defines the constants, and spells out the instruction (PRODUCT) for this width.
//
// The copy engine needs aligned columns. Where those of one operand are not (SKEWED), every CLASSES-th is
// misaligned by the same shift. So each class gets a map that starts that much early, and the rest follows suit:
//   SKEWED_D      a tile holds columns of one class, and starts `shift` rows early in A
//   SKEWED_B      likewise, but it starts `shift` early along k, where A reads zeros
//   SKEWED_B_T    the classes lie along k. They are summed in turn, and the sums move over in between
#include "hopper.cuh"

enum { SKEWED_D = 1, SKEWED_B, SKEWED_B_T };

constexpr int TEAM = 128 * GROUPS / TEAMS, TILE_M = TEAM / 2 * REPEATS, SUMS = TILE_N / 2;
constexpr int PLANE = ACROSS_M * ACROSS_N, CLUSTER = PLANE * SPLIT;
constexpr int N_CLASSES = SKEWED == SKEWED_B_T ? 1 : CLASSES, K_CLASSES = CLASSES / N_CLASSES;
constexpr int KEPT_N = TILE_N - (SKEWED == SKEWED_B_T ? GRAIN : 0);
constexpr int A_BYTES = TILE_M * 128, STAGE_BYTES = A_BYTES + TILE_N * 128;
// Places in shared memory. The inbox takes the other blocks' sums of this block's part.
constexpr int FULL = 0, EMPTY = 256, RECEIVED = 512, INBOX = 1024, RING = INBOX + (SPLIT - 1) * PART_N * TILE_M * 4;
constexpr int STAGING = RING + (PARTS ? STAGES * STAGE_BYTES : 0);
// Names of the threads' barriers.
constexpr int READY = 1, OF_TEAM = 2, OF_GROUP = 4, TURN = 8;

struct Maps {
    TensorMap a[K_CLASSES], b[CLASSES];
#if D_MAPPED
    TensorMap d[N_CLASSES];
#endif
};

struct Output {
    const char *c;
    char *d;
    const char *bias;
    float alpha, beta;
    int m, n;
    i64 ldc, ldd, stride_c, stride_d;
};

// `left` counts columns within the class. `top` may be negative.
struct Tile {
    int top, left, item, kind, shift;
    __device__ i64 column(int within) const { return i64(left + within) * N_CLASSES + kind; }
};

// The tiles of this block, and its steps along k. Clusters that run together cover `band` rows of tiles.
struct Walk {
    int down, across, count, band, rank, first_step, end_step;

    __device__ Walk(int m, int n, int k, int batch, int band) : band(band), rank(blockIdx.x % CLUSTER) {
        down = u32(m + (SKEWED == SKEWED_D ? GRAIN - 1 : 0) - 1) / (TILE_M * ACROSS_M) + 1;
        across = (u32(n - 1) / (N_CLASSES * KEPT_N * ACROSS_N) + 1) * N_CLASSES;
        count = PARTS ? down * across * batch : blockIdx.y < across;
        u32 steps = u32(k + (SKEWED == SKEWED_B ? GRAIN - 1 : 0) - 1) / (64 * K_CLASSES) + 1;
        first_step = steps * (rank / PLANE) / SPLIT;
        end_step = steps * (rank / PLANE + 1) / SPLIT;
    }

    __device__ int first() const { return PARTS ? blockIdx.x / CLUSTER : 0; }
    __device__ int stride() const { return PARTS ? gridDim.x / CLUSTER : 1; }

    __device__ Tile at(u32 index) const {
        u32 row = blockIdx.x / CLUSTER, column = blockIdx.y, item = blockIdx.z;
        if (PARTS) {
            item = BATCHED ? index / (down * across) : 0;
            u32 within = index - item * down * across, above = within / (band * across) * band;
            u32 height = min(band, down - above), rest = within - above * across;
            row = above + rest % height, column = rest / height;
        }
        int kind = column % N_CLASSES, shift = kind * SKEW % GRAIN;
        return {int(row * ACROSS_M + rank % ACROSS_M) * TILE_M - (SKEWED == SKEWED_D ? shift : 0),
                int(column / N_CLASSES * ACROSS_N + rank % PLANE / ACROSS_M) * KEPT_N, int(item), kind, shift};
    }
};

struct Ring {
    u32 base, stage = 0, parity = 0;
    __device__ u32 full() const { return base + FULL + 8 * stage; }
    __device__ u32 empty() const { return base + EMPTY + 8 * stage; }
    __device__ u32 buffer() const { return base + RING + stage * STAGE_BYTES; }
    __device__ void advance() {
        if (++stage == STAGES) stage = 0, parity ^= 1;
    }
    __device__ void skip(u32 steps) { parity ^= (stage + steps) / STAGES % 2, stage = (stage + steps) % STAGES; }
};

// Loads this block's share of an operand's part of a stage, for all of `blocks`.
template <bool along_k, int extent, int sharers>
__device__ inline void load_share(u32 to, const TensorMap *map, int start, int depth, int item, int share, u32 barrier,
                                  u16 blocks) {
    int skipped = share * ((along_k ? extent : 64) / sharers);
    if (along_k) load_box<(sharers > 1)>(to + 128 * skipped, map, depth, start + skipped, item, barrier, blocks);
#pragma unroll
    for (int slab = 0; !along_k && slab < extent; slab += 64)
        load_box<(sharers > 1)>(to + 128 * (slab + skipped), map, start + slab, depth + skipped, item, barrier, blocks);
}

// The next kernel may start `lead` steps before the last load: its prefetches then bridge the gap between the two.
__device__ inline void produce(const Maps &maps, const Walk &walk, Tile tile, Ring ring, int lead) {
    int plane = walk.rank / PLANE * PLANE, own_row = walk.rank % ACROSS_M, own_column = walk.rank % PLANE / ACROSS_M;
    u16 same_rows = 0, same_columns = ((1 << ACROSS_M) - 1) << (walk.rank - own_row);
    for (int j = 0; j < ACROSS_N; j++) same_rows |= 1 << (plane + j * ACROSS_M + own_row);
    for (int index = walk.first() + walk.stride();; tile = walk.at(index), index += walk.stride()) {
        bool last = !PARTS || index >= walk.count;
        for (int turn = 0; turn < K_CLASSES; turn++) {
            int admits = last && turn == K_CLASSES - 1 ? max(walk.end_step - 1 - lead, walk.first_step) : -1;
#pragma unroll 1
            for (int step = walk.first_step; step < walk.end_step; step++, ring.advance()) {
                await_barrier(ring.empty(), ring.parity ^ 1);
                expect_bytes(ring.full(), STAGE_BYTES);
                load_share<A_ALONG_K, TILE_M, ACROSS_N>(ring.buffer(), &maps.a[turn], tile.top,
                                                        64 * step - (SKEWED == SKEWED_B ? tile.shift : 0),
                                                        tile.item * A_BATCHED, own_column, ring.full(), same_rows);
                load_share<B_ALONG_K, TILE_N, ACROSS_M>(ring.buffer() + A_BYTES, &maps.b[turn + tile.kind], tile.left,
                                                        64 * step, tile.item * B_BATCHED, own_row, ring.full(), same_columns);
                if (step == admits) admit_successor();
            }
        }
        if (last) break;
    }
    // The other blocks signal this one's barriers to the last, so it must outlive their reading.
    for (int stage = 0; PLANE > 1 && stage < STAGES; stage++, ring.advance()) await_barrier(ring.empty(), ring.parity ^ 1);
}

using Sums = float[REPEATS][SUMS];

#pragma nv_diag_suppress 549  // the first product of a tile does not read the sums
__device__ inline void multiply(float (&sum)[SUMS], u64 a, u64 b, int adds) {
    asm volatile("{\n .reg .pred adds;\n setp.ne.b32 adds, " ADDS_OPERAND ", 0;\n" PRODUCT "\n}"
                 : SUM_OPERANDS : "l"(a), "l"(b), "r"(adds));
}

// Tells the compiler that the sums change here, where the tensor cores have finished.
__device__ inline void pin(Sums &sum) {
#pragma unroll
    for (int e = 0; e < REPEATS * SUMS; e++) asm volatile("" : "+f"(sum[e / SUMS][e % SUMS])::"memory");
}

__device__ inline void release(u32 barrier, const Walk &walk) {
    u32 lane = threadIdx.x % 32;
    if (PLANE == 1 && lane == 0) arrive(barrier);
    if (PLANE > 1 && lane < PLANE) arrive_in_block(barrier, walk.rank / PLANE * PLANE + lane);
}

__device__ inline int swizzled(int row, int column) { return 128 * column + (2 * row ^ column % 8 * 16); }

// What lies before a column is another's. A has zeros there, but that would not cancel an infinity.
__device__ inline void clear_heads(char *b, int shift, int team) {
    for (int column = threadIdx.x % TEAM; column < TILE_N; column += TEAM)
        for (int row = 0; row < shift; row++) *reinterpret_cast<u16 *>(b + swizzled(row, column)) = 0;
    publish_shared();
    sync_threads(OF_TEAM + team, TEAM);
}

// Four lanes hold 8 columns, two each.
__device__ inline void move_left(Sums &sum) {
    int from = threadIdx.x + 1;
#pragma unroll
    for (int e = 0; e < REPEATS * SUMS; e += 2) {
        float *pair = &sum[e / SUMS][e % SUMS];
        // A few at a time: left free, the compiler begins all the moves at once, and runs out of registers.
        if (e % 32 == 0) from = __shfl_xor_sync(~0u, from, 0);
        float sent = (from & 3) == 1 && e % SUMS + 4 < SUMS ? pair[4] : pair[0];
        // Given a plain assignment, it renames the sums, and then stalls the tensor cores to copy them.
        asm volatile("add.f32 %0, %1, 0f00000000;\n shfl.sync.idx.b32 %1, %2, %3, 0x1c1f, -1;"
                     : "+f"(pair[0]), "+f"(pair[1]), "+f"(sent) : "r"(from));
    }
}

__device__ inline void accumulate(Sums &sum, const Walk &walk, const Tile &tile, int group, bool followed, Ring &ring,
                                  char *shared) {
    int team = TEAMS > 1 ? group : 0;
    __builtin_assume(walk.first_step < walk.end_step);
#pragma unroll 1
    for (int turn = 0; turn < K_CLASSES; turn++) {
        u32 held = 0;
#pragma unroll 1
        for (int step = walk.first_step; step < walk.end_step; step++, ring.advance()) {
            await_barrier(ring.full(), ring.parity);
            if (SKEWED == SKEWED_B && step == 0) clear_heads(shared + RING + ring.stage * STAGE_BYTES + A_BYTES, tile.shift, team);
            u64 a = describe_boxes(ring.buffer() + (group - team) * REPEATS * 8192), b = describe_boxes(ring.buffer() + A_BYTES);
            begin_products();
#pragma unroll
            for (int e = 0; e < 4 * REPEATS; e++) {
                int depth = e / REPEATS, slab = e % REPEATS;
                multiply(sum[slab], a + 512 * slab + depth * (A_ALONG_K ? 2 : 128), b + depth * (B_ALONG_K ? 2 : 128),
                         depth || turn || step != walk.first_step);
            }
            commit_products();
            await_products<1>();
            if (step != walk.first_step) release(held, walk);
            held = ring.empty();
        }
        if (TEAMS > 1 && followed && turn == K_CLASSES - 1) signal_threads(TURN + 1 - team, 256);
        await_products<0>();
        pin(sum);
        release(held, walk);
#pragma unroll 1
        for (int move = 0; turn + 1 < K_CLASSES && move < GRAIN / CLASSES; move++) move_left(sum);
    }
}

__device__ inline u32 round_pair(float low, float high) {
    u32 pair;
    if (TYPE == BF16) asm("cvt.rn.bf16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    else asm("cvt.rn.f16x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(high), "f"(low));
    return pair;
}

__device__ inline float bias_of(const Output &out, int row) {
    return BIAS_TYPE >= 0 && u32(row) < out.m ? load_element(BIAS_TYPE, out.bias, row) : 0;
}

__device__ inline float finish(const Output &out, float sum, float bias, int row, i64 column, int item) {
    float value = BIAS_TYPE >= 0 ? fmaf(out.alpha, sum, bias) : out.alpha * sum;
    if (HAS_BETA && u32(row) < out.m && column < out.n)
        value += out.beta * load_element(TYPE, out.c, item * out.stride_c + column * out.ldc + row);
    return value;
}

__device__ inline u16 *place_in_d(const Output &out, int row, i64 column, int item) {
    return reinterpret_cast<u16 *>(out.d) + item * out.stride_d + column * out.ldd + row;
}

// One thread of each warpgroup.
__device__ inline bool stores_boxes() { return __shfl_sync(~0u, threadIdx.x / 32, 0) % 4 == 0 && is_elected(); }

// Stores `width` columns of a staged slab. The copy engine cannot begin or end within 16 bytes.
__device__ inline void store_slab(const Maps &maps, const Output &out, const Tile &tile, int top, int left, int width,
                                  const char *slab) {
#if D_MAPPED
    int early = SKEWED == SKEWED_D ? tile.shift : 0;
    if (top >= 0 && (top + 64 <= out.m || (out.m + early) % 8 == 0)) {
        if (top >= out.m || !stores_boxes()) return;
        for (int column = 0; column < width; column += BOX_N)
            store_box(__cvta_generic_to_shared(slab) + 128 * column, &maps.d[tile.kind], top + early,
                      tile.left + left + column, tile.item);
        return;
    }
#endif
    int row = threadIdx.x % 64;
#pragma unroll 4
    for (int column = threadIdx.x % 128 / 64; u32(top + row) < out.m && column < width; column += 2)
        if (tile.column(left + column) < out.n)
            *place_in_d(out, top + row, tile.column(left + column), tile.item) =
                *reinterpret_cast<const u16 *>(slab + swizzled(row, column));
}

// A thread's sums are of this row of each slab, and of the one 8 below.
__device__ inline int own_row() { return threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4; }

__device__ inline void store_tile(const Maps &maps, const Output &out, const Tile &tile, int top, int part,
                                  const Sums &sum, const float (&bias)[REPEATS][2], int group, char *shared) {
    char *staging = shared + STAGING + group * REPEATS * PART_N * 128;
    int lane = threadIdx.x % 32;
    u32 own = __cvta_generic_to_shared(staging) + swizzled(threadIdx.x % 128 / 32 * 16 + (lane & 8), lane % 8);
#pragma unroll
    for (int held = 0; held < (SPLIT > 1 ? PART_N : KEPT_N); held += PART_N) {
        int left = SPLIT > 1 ? part * PART_N : held;
        if (PARTS && stores_boxes()) await_stored_boxes();
        if (PARTS) sync_threads(OF_GROUP + group, 128);
        else sync_threads(OF_TEAM, TEAM);
#pragma unroll
        for (int e = 0; e < REPEATS * PART_N / 8; e++) {
            int slab = e / (PART_N / 8), column = e % (PART_N / 8) * 8;
            if (held + column >= KEPT_N) continue;
            float v[4];
#pragma unroll
            for (int i = 0; i < 4; i++)
                v[i] = finish(out, sum[slab][(held + column) / 2 + i], bias[slab][i / 2], top + 64 * slab + own_row() + i / 2 * 8,
                              tile.column(left + column + lane % 4 * 2 + i % 2), tile.item);
            store_transposed(own + (slab * PART_N + column) * 128, round_pair(v[0], v[1]), round_pair(v[2], v[3]));
        }
        publish_shared();
        sync_threads(OF_GROUP + group, 128);
#pragma unroll 1
        for (int slab = 0; slab < REPEATS; slab++)
            store_slab(maps, out, tile, top + 64 * slab, left, min(PART_N, KEPT_N - left), staging + slab * PART_N * 128);
    }
}

// Each block of a split stores one part of the tile, and the others send it their sums of that.
__device__ inline void exchange_sums(Sums &sum, const Walk &walk, char *shared) {
    constexpr int QUADS = PART_N / 8 * REPEATS;
    u32 base = __cvta_generic_to_shared(shared), own = walk.rank / PLANE;
#pragma unroll
    for (int part = 0; part < SPLIT; part++) {
        u32 to = base + INBOX + ((own - (own > part)) * QUADS * TEAM + threadIdx.x) * 16;
#pragma unroll
        for (int e = 0; e < QUADS; e++) {
            int column = part * PART_N + e / REPEATS * 8;
            if (column < KEPT_N && part != own)
                send_to_block(to + e * TEAM * 16, &sum[e % REPEATS][column / 2], base + RECEIVED, part * PLANE + walk.rank % PLANE);
        }
    }
    // Its own part moves to the front. Written as a plain choice, this would put the sums in memory.
#pragma unroll
    for (int e = PART_N / 2 * REPEATS; e < KEPT_N / 2 * REPEATS; e++)
        asm("{\n .reg .pred own;\n setp.eq.u32 own, %2, %3;\n selp.f32 %0, %1, %0, own;\n}"
            : "+f"(sum[e % REPEATS][e / REPEATS % (PART_N / 2)])
            : "f"(sum[e % REPEATS][e / REPEATS]), "r"(own), "r"(e / REPEATS / (PART_N / 2)));
    await_barrier(base + RECEIVED, 0);
#pragma unroll
    for (int e = 0; e < (SPLIT - 1) * QUADS; e++) {
        float4 other = reinterpret_cast<const float4 *>(shared + INBOX)[e * TEAM + threadIdx.x];
        float *quad = &sum[e % REPEATS][e % QUADS / REPEATS * 4];
        quad[0] += other.x, quad[1] += other.y, quad[2] += other.z, quad[3] += other.w;
    }
}

__device__ inline void consume(const Maps &maps, const Output &out, const Walk &walk, int group, Ring ring, char *shared) {
    int team = TEAMS > 1 ? group : 0, steps = (walk.end_step - walk.first_step) * K_CLASSES;
    if (team) ring.skip(steps);
    for (int index = walk.first() + team * walk.stride(); index < walk.count; index += TEAMS * walk.stride()) {
        Tile tile = walk.at(index);
        int top = tile.top + (group - team) * REPEATS * 64;
        float bias[REPEATS][2];
#pragma unroll
        for (int e = 0; e < 2 * REPEATS; e++) bias[e / 2][e % 2] = bias_of(out, top + e / 2 * 64 + own_row() + e % 2 * 8);
        if (TEAMS > 1 && index != walk.first()) sync_threads(TURN + team, 256);
        Sums sum;
        accumulate(sum, walk, tile, group, index + walk.stride() < walk.count, ring, shared);
        if (TEAMS > 1) ring.skip(steps);
        if (SPLIT > 1) exchange_sums(sum, walk, shared);
        store_tile(maps, out, tile, top, walk.rank / PLANE, sum, bias, group, shared);
        if (!PARTS) break;
    }
    if (stores_boxes()) await_stored_boxes();
}

__device__ inline void make_barriers(u32 base, const Walk &walk) {
#pragma unroll
    for (int stage = 0; stage < STAGES; stage++) {
        init_barrier(base + FULL + 8 * stage, 1);
        init_barrier(base + EMPTY + 8 * stage, TEAM / 32 * PLANE);
    }
    if (SPLIT > 1) {
        init_barrier(base + RECEIVED, 1);
        expect_bytes(base + RECEIVED, (SPLIT - 1) * TILE_M * 4 * max(min(KEPT_N - walk.rank / PLANE * PART_N, PART_N), 0));
    }
    asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

// The blocks that will read the same lines share them out, because the requests hold up a block's own loads.
__device__ inline void prefetch_lines(const char *x, int ld, int start, int end, int share, int sharers, int depth, int length) {
#pragma unroll 1
    for (int line = start + share + threadIdx.x * sharers; length > 0 && line < end; line += 128 * GROUPS * sharers)
        prefetch_bytes(x + (i64(line) * ld + depth) * 2, 2 * length);
}

// With a whole warpgroup to produce, the consumers get most of its registers. `prefetch` counts steps.
// The arguments that every tile needs share a line of the constant cache.
extern "C" __global__ __launch_bounds__(128 * GROUPS + PRODUCERS, RESIDENTS)
#if ACROSS_M * ACROSS_N * SPLIT > 1
__cluster_dims__(CLUSTER, 1, 1)
#endif
void wgmma(const __grid_constant__ Maps maps, int m, int n, int k, int batch, int band, int lead, int prefetch, int lda,
           int ldb, float alpha, const char *a, const char *b, const char *c, char *d, const char *bias, float beta,
           i64 ldc, i64 ldd, i64 stride_c, i64 stride_d) {
    extern __shared__ __align__(1024) char shared[];
    // The shuffle shows the compiler that a warp agrees on it.
    int warp = __shfl_sync(~0u, threadIdx.x / 32, 0);
    if (warp == 0 && is_elected()) prefetch_map(&maps.a[0]), prefetch_map(&maps.b[0]);
    Ring ring{u32(__cvta_generic_to_shared(shared))};
    Walk walk(m, n, k, batch, band);
    if (warp == 4 * GROUPS && is_elected()) make_barriers(ring.base, walk);
    __syncwarp();
    if (walk.first() >= walk.count) return await_predecessor();
    if (CLUSTER > 1) arrive_in_cluster();
    Tile tile = walk.at(walk.first());
    if (warp < 4 * GROUPS) {
        int depth = 64 * walk.first_step, length = min(64 * min(prefetch, walk.end_step - walk.first_step), (k - depth) & ~7);
        if (A_ALONG_K && !PARTS && !SKEWED) {
            prefetch_lines(a, lda, tile.top, min(tile.top + TILE_M, m), tile.left / KEPT_N, walk.across * ACROSS_N, depth, length);
            if (B_ALONG_K)
                prefetch_lines(b, ldb, tile.left, min(tile.left + TILE_N, n), tile.top / TILE_M, walk.down * ACROSS_M, depth, length);
        } else if (A_ALONG_K && !(tile.left | tile.kind)) {
            prefetch_lines(a, lda, tile.top, min(tile.top + TILE_M, m), 0, 1, depth, length);
        }
#if D_MAPPED
        if (warp == 1 && is_elected()) prefetch_map(&maps.d[tile.kind]);
#endif
        sync_threads(READY, 128 * GROUPS + PRODUCERS);
        if (PRODUCERS == 128) asm volatile("setmaxnreg.inc.sync.aligned.u32 232;");
        if (CLUSTER > 1) await_cluster();
        await_predecessor();
        consume(maps, {c, d, bias, alpha, beta, m, n, ldc, ldd, stride_c, stride_d}, walk, warp / 4, ring, shared);
    } else {
        signal_threads(READY, 128 * GROUPS + PRODUCERS);
        if (PRODUCERS == 128) asm volatile("setmaxnreg.dec.sync.aligned.u32 40;");
        if (PLANE > 1) await_cluster();
        await_predecessor();
        if (warp == 4 * GROUPS && is_elected()) produce(maps, walk, tile, ring, lead);
        __syncwarp();
        if (PLANE == 1 && SPLIT > 1) await_cluster();
    }
}
