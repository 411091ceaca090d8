// Small kernels of common kinds. Each runs as 4 blocks of 128 threads, on two buffers of 1 MiB of zeros.

#define KERNEL(name) extern "C" __global__ void name(const float* __restrict__ in, float* __restrict__ out)

__device__ int index() { return blockIdx.x * 128 + threadIdx.x; }
__device__ unsigned hashed(unsigned x) { return (x * 2654435761u ^ x * x * 40503u) >> 12; }
__device__ unsigned shared_address(const void* pointer) { return __cvta_generic_to_shared(pointer); }

template <typename T> __device__ void copy(const float* in, float* out, int stride, int offset = 0) {
  for (int i = index(); i < 2048; i += 512) ((T*)out)[i] = ((const T*)in)[i * stride + offset];
}
KERNEL(copy_bytes) { copy<char>(in, out, 1); }
KERNEL(copy_halves_stride_5) { copy<short>(in, out, 5); }
KERNEL(copy_floats_off_by_one) { copy<float>(in, out, 1, 1); }
KERNEL(copy_doubles_stride_3) { copy<double>(in, out, 3); }
KERNEL(copy_float4) { copy<float4>(in, out, 1); }
KERNEL(gather_rows) { ((float4*)out)[index()] = ((const float4*)in)[hashed(index() / 8) % 512 * 8 + index() % 8]; }
KERNEL(scatter_with_ragged_end) {
  if (index() < 397) out[hashed(index()) % 3000] = in[index()];
}
KERNEL(array_of_structs) { out[index()] = in[3 * index()] * in[3 * index() + 1] + in[3 * index() + 2]; }
KERNEL(matrix_times_vector_by_rows) {
  float sum = 0;
  for (int k = 0; k < 40; ++k) sum += in[64 + index() * 40 + k] * in[k];
  out[index()] = sum;
}
KERNEL(two_buffers_in_one_load) {
  const float* volatile source = threadIdx.x % 3 ? in : out + 1024;
  out[index()] = source[index()];
}

template <typename T, int kPitch, bool kSwizzles = false> __device__ void transpose(const float* in, float* out) {
  __shared__ T tile[32][kPitch];
  int x = threadIdx.x % 32, first = blockIdx.x * 1024;
  for (int y = threadIdx.x / 32; y < 32; y += 4) tile[y][kSwizzles ? x ^ y : x] = ((const T*)in)[first + y * 32 + x];
  __syncthreads();
  for (int y = threadIdx.x / 32; y < 32; y += 4) ((T*)out)[first + y * 32 + x] = tile[x][kSwizzles ? x ^ y : y];
}
KERNEL(transpose_unpadded) { transpose<float, 32>(in, out); }
KERNEL(transpose_padded) { transpose<float, 33>(in, out); }
KERNEL(transpose_swizzled) { transpose<float, 32, true>(in, out); }
KERNEL(transpose_bytes) { transpose<char, 32>(in, out); }
KERNEL(transpose_halves_padded) { transpose<short, 34>(in, out); }
KERNEL(transpose_doubles_padded_by_2) { transpose<double, 34>(in, out); }
KERNEL(transpose_float4_padded) { transpose<float4, 33>(in, out); }

template <bool kInterleaves> __device__ void reduce(const float* in, float* out) {
  __shared__ float sums[256];
  sums[threadIdx.x] = in[index()];
  sums[threadIdx.x + 128] = in[index() + 512];
  for (int step = 1; step < 256; step *= 2) {
    __syncthreads();
    int at = kInterleaves ? 2 * step * threadIdx.x : threadIdx.x;
    if (threadIdx.x < 128 / step) sums[at] += sums[at + (kInterleaves ? step : 128 / step)];
  }
  if (threadIdx.x == 0) out[blockIdx.x] = sums[0];
}
KERNEL(reduce_interleaved) { reduce<true>(in, out); }
KERNEL(reduce_sequential) { reduce<false>(in, out); }

KERNEL(stencil_with_halo) {
  __shared__ float tile[10][18];
  for (int i = threadIdx.x; i < 180; i += 128) tile[i / 18][i % 18] = in[(blockIdx.x * 8 + i / 18) * 100 + i % 18];
  __syncthreads();
  int x = threadIdx.x % 16 + 1, y = threadIdx.x / 16 + 1;
  out[index()] = tile[y - 1][x] + tile[y + 1][x] + tile[y][x - 1] + tile[y][x + 1];
}
KERNEL(broadcast_float4) {
  __shared__ float4 table[128];
  table[threadIdx.x] = ((const float4*)in)[index()];
  __syncthreads();
  float sum = 0;
  for (int k = 0; k < 8; ++k) {
    float4 a = table[k], b = table[threadIdx.x / 2 + k];
    sum += a.x * b.x + a.y * b.y + a.z * b.z + a.w * b.w;
  }
  out[index()] = sum;
}
KERNEL(tiled_f32_gemm) {
  __shared__ float a[8][16], b[16][16];
  int x = threadIdx.x % 16, y = threadIdx.x / 16;
  float sum = 0;
  for (int k0 = 0; k0 < 64; k0 += 16) {
    a[y][x] = in[(blockIdx.x * 8 + y) * 64 + k0 + x];
    for (int k = y; k < 16; k += 8) b[k][x] = in[4096 + (k0 + k) * 16 + x];
    __syncthreads();
    for (int k = 0; k < 16; ++k) sum += a[y][k] * b[k][x];
    __syncthreads();
  }
  out[index()] = sum;
}

KERNEL(four_floats_a_lane) {
  __shared__ float row[512];
  for (int i = threadIdx.x; i < 512; i += 128) row[i] = in[blockIdx.x * 512 + i];
  __syncthreads();
  out[index()] = row[4 * threadIdx.x] * row[4 * threadIdx.x + 1] + row[4 * threadIdx.x + 2] * row[4 * threadIdx.x + 3];
}

template <typename T, int kAmount> __device__ void histogram(float* out) {
  __shared__ T bins[128];
  bins[threadIdx.x] = 0;
  __syncthreads();
  for (int i = index(); i < 4096; i += 512) atomicAdd(&bins[hashed(i) % 128], T(kAmount));
  __syncthreads();
  atomicAdd((T*)out + threadIdx.x, bins[threadIdx.x]);
}
KERNEL(histogram_of_counts) { histogram<unsigned, 1>(out); }
KERNEL(histogram_of_weights) { histogram<int, 3>(out); }
KERNEL(histogram_of_floats) { histogram<float, 1>(out); }
KERNEL(global_atomics_by_row) { atomicAdd(out + index() / 8, in[index()]); }
KERNEL(global_counter) { out[1 + index()] = atomicAdd((int*)out, 1); }

// A tile of 64 rows of 128 bytes comes in by cp.async, is read by ldmatrix, and leaves by stmatrix.
template <int kPitch, bool kSwizzles, bool kBypasses> __device__ void fragments(const float* in, float* out) {
  __shared__ __align__(128) uint4 tile[64 * kPitch], result[64 * kPitch];
  auto at = [](int row, int chunk) { return row * kPitch + (kSwizzles ? chunk ^ row % 8 : chunk); };
  for (int i = threadIdx.x; i < 512; i += 128) {
    unsigned target = shared_address(tile + at(i / 8, i % 8));
    const float* source = in + (blockIdx.x * 64 + i / 8) * 256 + i % 8 * 4;
    if (kBypasses) asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source));
    else asm volatile("cp.async.ca.shared.global [%0], [%1], 16;" ::"r"(target), "l"(source));
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
  for (int chunk = threadIdx.x / 16 % 2; chunk < 8; chunk += 2) {
    int place = at(threadIdx.x / 32 * 16 + threadIdx.x % 16, chunk);
    unsigned a, b, c, d;
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a), "=r"(b), "=r"(c), "=r"(d) : "r"(shared_address(tile + place)));
    asm volatile("stmatrix.sync.aligned.m8n8.x4.shared.b16 [%4], {%0, %1, %2, %3};"
                 :: "r"(a), "r"(b), "r"(c), "r"(d), "r"(shared_address(result + place)) : "memory");
  }
  __syncthreads();
  for (int i = threadIdx.x; i < 512; i += 128) ((uint4*)out)[blockIdx.x * 512 + i] = result[at(i / 8, i % 8)];
}
KERNEL(fragments_unpadded) { fragments<8, false, true>(in, out); }
KERNEL(fragments_padded) { fragments<9, false, true>(in, out); }
KERNEL(fragments_padded_through_l1) { fragments<9, false, false>(in, out); }
KERNEL(fragments_swizzled) { fragments<8, true, true>(in, out); }

KERNEL(transposing_copies_with_zero_fill) {
  __shared__ float tile[32][36];
  for (int i = threadIdx.x; i < 1024; i += 128) {
    asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(shared_address(&tile[i % 32][i / 32])),
                 "l"(in + blockIdx.x * 1024 + i), "r"(i % 32 < 20 ? 4 : 0));
  }
  asm volatile("cp.async.wait_all;" ::: "memory");
  __syncthreads();
  out[index()] = tile[threadIdx.x / 32][threadIdx.x % 32];
}
