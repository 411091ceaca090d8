extern "C" __device__ float pick(const float* x, int n);
extern "C" __global__ void caller(float* x, int n) {
  __shared__ float row[4096];
  row[threadIdx.x] = pick(x, n);
  __syncthreads();
  x[threadIdx.x] = row[n];
}
