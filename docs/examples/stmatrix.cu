extern "C" __global__ void k(unsigned row, unsigned value) {
  asm volatile("stmatrix.sync.aligned.m8n8.x1.shared.b16 [%0], {%1};" : : "r"(row), "r"(value));
}
