// Copies a batch of column-major matrices between any two layouts, and zero-pads a larger target. Sizes are in
// bytes, and even. Neither side need be aligned: all but a column's ends is copied in aligned 16-byte vectors.
#include "elements.cuh"

constexpr int THREADS = 128, VECTORS = 4;

__device__ inline uint4 load_realigned(const char *from) {
    u32 offset = u64(from) % 16, shift = offset % 4 * 8;
    const uint4 *aligned = reinterpret_cast<const uint4 *>(from - offset);
    uint4 low = aligned[0], high = aligned[offset != 0];
    u32 w[8] = {low.x, low.y, low.z, low.w, high.x, high.y, high.z, high.w};
#pragma unroll
    for (int i = 0; i < 6; i++) w[i] = offset & 8 ? w[i + 2] : w[i];
#pragma unroll
    for (int i = 0; i < 5; i++) w[i] = offset & 4 ? w[i + 1] : w[i];
    return {__funnelshift_r(w[0], w[1], shift), __funnelshift_r(w[1], w[2], shift),
            __funnelshift_r(w[2], w[3], shift), __funnelshift_r(w[3], w[4], shift)};
}

// 2^`log2_lanes` threads work along one column, and `segments` such groups cover it.
extern "C" __global__ __launch_bounds__(THREADS) void repack(
    char *target, i64 target_pitch, i64 target_stride, i64 target_length, u32 target_columns, const char *source,
    i64 source_pitch, i64 source_stride, i64 source_length, u32 source_columns, u32 log2_lanes, u32 segments) {
    u32 lanes = 1 << log2_lanes;
    u32 column = blockIdx.x / segments * (THREADS >> log2_lanes) + (threadIdx.x >> log2_lanes);
    pdl_wait();
    pdl_launch_dependents();
    if (column >= target_columns) return;
    target += blockIdx.y * target_stride + column * target_pitch;
    source += blockIdx.y * source_stride + column * source_pitch;
    i64 length = column < source_columns ? min(source_length, target_length) : 0;
    i64 first = (i64(blockIdx.x % segments) * VECTORS * lanes + threadIdx.x % lanes) * 16 - i64(u64(target) % 16);

    uint4 vectors[VECTORS];
    bool interior[VECTORS];
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
        i64 at = first + i * lanes * 16;
        // The realigning load reaches up to 15 bytes to either side, which must stay inside the column.
        interior[i] = at >= 15 && at + 31 <= length;
        if (interior[i]) vectors[i] = load_realigned(source + at);
    }
#pragma unroll
    for (int i = 0; i < VECTORS; i++) {
        i64 at = first + i * lanes * 16;
        if (interior[i]) {
            *reinterpret_cast<uint4 *>(target + at) = vectors[i];
        } else if (at < target_length) {
            u16 edge[8];
#pragma unroll
            for (int j = 0; j < 8; j++) {
                i64 byte = at + 2 * j;
                edge[j] = byte >= 0 && byte < length ? *reinterpret_cast<const u16 *>(source + byte) : 0;
            }
#pragma unroll
            for (int j = 0; j < 8; j++) {
                i64 byte = at + 2 * j;
                if (byte >= 0 && byte < target_length) *reinterpret_cast<u16 *>(target + byte) = edge[j];
            }
        }
    }
}
