// Hopper's asynchronous instructions. Shared memory is addressed by 32-bit offsets.
#pragma once
#include "elements.cuh"

// A CUtensorMap of 16-bit elements: rows, columns and batch. Its boxes have 64 rows, swizzled over 128 bytes.
struct alignas(64) TensorMap {
    u64 opaque[16];
};

// True in one lane of the warp, always the same. Under any other condition, the compiler wraps each of the
// instructions below in a loop over the lanes.
__device__ inline bool is_elected() {
    u32 elected;
    asm volatile("{\n .reg .pred one;\n elect.sync _|one, 0xffffffff;\n selp.u32 %0, 1, 0, one;\n}" : "=r"(elected));
    return elected;
}

__device__ inline void init_barrier(u32 barrier, u32 arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(barrier), "r"(arrivals) : "memory");
}

__device__ inline void await_barrier(u32 barrier, u32 parity) {
    asm volatile("{\n .reg .pred done;\n again:\n mbarrier.try_wait.parity.shared::cta.b64 done, [%0], %1;\n"
                 " @!done bra again;\n}" ::"r"(barrier), "r"(parity) : "memory");
}

__device__ inline void expect_bytes(u32 barrier, u32 bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(barrier), "r"(bytes) : "memory");
}

__device__ inline void arrive(u32 barrier) {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(barrier) : "memory");
}

// The same place in the shared memory of another block of the cluster.
__device__ inline u32 in_block(u32 address, u32 rank) {
    asm("mapa.shared::cluster.u32 %0, %0, %1;" : "+r"(address) : "r"(rank));
    return address;
}

__device__ inline void arrive_in_block(u32 barrier, u32 rank) {
    asm volatile("mbarrier.arrive.shared::cluster.b64 _, [%0];" ::"r"(in_block(barrier, rank)) : "memory");
}

// Writes 16 bytes to another block, and counts them at a barrier there.
__device__ inline void send_to_block(u32 address, const float *v, u32 barrier, u32 rank) {
    asm volatile("st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.f32 [%0], {%1,%2,%3,%4}, [%5];"
                 ::"r"(in_block(address, rank)), "f"(v[0]), "f"(v[1]), "f"(v[2]), "f"(v[3]), "r"(in_block(barrier, rank)) : "memory");
}

// The halves of a barrier for the whole cluster. It orders nothing but the making of barriers.
__device__ inline void arrive_in_cluster() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ inline void await_cluster() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

__device__ inline void signal_threads(int name, int threads) {
    asm volatile("bar.arrive %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

__device__ inline void sync_threads(int name, int threads) {
    asm volatile("bar.sync %0, %1;" ::"r"(name), "r"(threads) : "memory");
}

// Lets the copy engine and the tensor cores see this thread's writes to shared memory.
__device__ inline void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

__device__ inline void prefetch_map(const TensorMap *map) { asm volatile("prefetch.tensormap [%0];" ::"l"(map)); }

// `blocks` has a bit for each block of the cluster that gets the box.
template <bool multicast>
__device__ inline void load_box(u32 to, const TensorMap *map, int row, int column, int item, u32 barrier, u16 blocks) {
#define LOAD_BOX "cp.async.bulk.tensor.3d.shared::cluster.global.mbarrier::complete_tx::bytes"
    if (multicast)
        asm volatile(LOAD_BOX ".multicast::cluster [%0], [%1, {%2,%3,%4}], [%5], %6;"
                     ::"r"(to), "l"(map), "r"(row), "r"(column), "r"(item), "r"(barrier), "h"(blocks) : "memory");
    else
        asm volatile(LOAD_BOX " [%0], [%1, {%2,%3,%4}], [%5];"
                     ::"r"(to), "l"(map), "r"(row), "r"(column), "r"(item), "r"(barrier) : "memory");
}

__device__ inline void store_box(u32 from, const TensorMap *map, int row, int column, int item) {
    asm volatile("cp.async.bulk.tensor.3d.global.shared::cta.bulk_group [%0, {%1,%2,%3}], [%4];\n cp.async.bulk.commit_group;"
                 ::"l"(map), "r"(row), "r"(column), "r"(item), "r"(from) : "memory");
}

// Afterwards the shared memory that this thread's boxes came from is free.
__device__ inline void await_stored_boxes() { asm volatile("cp.async.bulk.wait_group.read 0;" ::: "memory"); }

// Writes a warp's 16 x 8 results column by column. Lanes 0-7 and 8-15 give the places of the two halves.
__device__ inline void store_transposed(u32 address, u32 upper, u32 lower) {
    asm volatile("stmatrix.sync.aligned.m8n8.x2.trans.shared.b16 [%0], {%1,%2};" ::"r"(address), "r"(upper), "r"(lower) : "memory");
}

// Describes swizzled boxes to the tensor cores: 8 columns take 1 KiB, and the next 64 rows lie 8 KiB on.
__device__ inline u64 describe_boxes(u32 address) {
    return 1ull << 62 | u64(1024 >> 4) << 32 | (8192 >> 4) << 16 | (address & 0x3ffff) >> 4;
}

__device__ inline void begin_products() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void commit_products() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }
template <int pending> __device__ inline void await_products() {
    asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory");
}
