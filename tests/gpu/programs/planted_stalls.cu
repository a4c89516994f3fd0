// Five kernels, each with one instruction that takes most samples. support/sampled.py says which, and why.

// One warp follows pointers through L2, so each add waits for its load.
extern "C" __global__ void chase(const unsigned* next, unsigned* out, int rounds) {
  unsigned at = threadIdx.x;
#pragma unroll 1
  for (int i = 0; i < rounds; i++) {
    at = __ldcg(next + at);
    at = (at + 33) & 1023;
  }
  out[threadIdx.x] = at;
}

// The same through shared memory, with all 32 lanes on one bank.
extern "C" __global__ void conflicts(const unsigned* next, unsigned* out, int rounds) {
  __shared__ unsigned words[1024];
  words[threadIdx.x * 32] = next[threadIdx.x] + threadIdx.x * 32;
  __syncwarp();
  unsigned at = threadIdx.x * 32;
#pragma unroll 1
  for (int i = 0; i < rounds; i++) at = words[at];
  out[threadIdx.x] = at;
}

// Seven warps wait for the first, whose own samples are an eighth of all.
extern "C" __global__ void straggler(const unsigned* next, unsigned* out, int rounds) {
  __shared__ unsigned result;
  if (threadIdx.x < 32) {
    unsigned at = threadIdx.x;
#pragma unroll 1
    for (int i = 0; i < rounds; i++) at = __ldcg(next + at);
    result = at;
  }
  __syncthreads();
  out[threadIdx.x] = result;
}

// Each fence is a round trip to L2.
extern "C" __global__ void fence(const unsigned* next, unsigned* out, int rounds) {
#pragma unroll 1
  for (int i = 0; i < rounds; i++) __threadfence();
}

// The first loop is longer and has floating-point work, so the code alone makes it the hot one. It runs twice.
extern "C" __global__ void decoy(const unsigned* next, unsigned* out, int rounds) {
  float x = threadIdx.x;
#pragma unroll 1
  for (int i = 0; i < rounds / 1000; i++) {
#pragma unroll
    for (int j = 0; j < 16; j++) x = x * x + 0.25f;
  }
  unsigned at = x > 0;
#pragma unroll 1
  for (int i = 0; i < rounds; i++) at = atomicAdd(out + 1024 + blockIdx.x * 32 + threadIdx.x, at) ^ i;
  out[threadIdx.x] = at;
}

#ifndef __CUDACC_RTC__
int main() {
  const int blocks = 128, rounds = 2000;
  unsigned *next, *out;
  cudaMalloc(&next, 4096);
  cudaMalloc(&out, 1 << 16);
  cudaMemset(next, 0, 4096);
  chase<<<blocks, 32>>>(next, out, rounds);
  conflicts<<<blocks, 32>>>(next, out, 4 * rounds);
  straggler<<<blocks, 256>>>(next, out, rounds);
  fence<<<blocks, 32>>>(next, out, rounds);
  decoy<<<blocks, 32>>>(next, out, rounds);
  return cudaDeviceSynchronize();
}
#endif
