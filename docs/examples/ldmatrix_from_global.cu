extern "C" __global__ void k(unsigned* out) {
  asm volatile("ldmatrix.sync.aligned.m8n8.x1.global.b16 {%0}, [%1];" : "=r"(out[threadIdx.x]) : "l"(out));
}
