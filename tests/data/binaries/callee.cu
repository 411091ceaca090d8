// Its array takes 512 bytes of stack.
extern "C" __device__ float pick(const float* x, int n) {
  volatile float copy[128];
#pragma unroll 1
  for (int i = 0; i < 128; i++) copy[i] = x[i];
  return copy[n];
}
