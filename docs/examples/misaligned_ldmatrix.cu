extern "C" __global__ void k(unsigned* out) {
  __shared__ unsigned short tile[32][18];  // 36 bytes a row
  tile[threadIdx.x][0] = out[0];
  __syncthreads();
  unsigned row = __cvta_generic_to_shared(tile[threadIdx.x]);
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.shared.b16 {%0}, [%1];" : "=r"(out[threadIdx.x]) : "r"(row));
}
