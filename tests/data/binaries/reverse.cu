// Threads trade values through shared memory with no barrier between.
extern "C" __global__ void reverse(float* x) {
  __shared__ float row[32];
  row[threadIdx.x] = x[threadIdx.x];
  x[threadIdx.x] = row[31 - threadIdx.x];
}
