extern "C" __global__ void k(float* c, unsigned a, unsigned b) {
  asm volatile("mma.sync.aligned.m16n8k8.row.row.f32.f16.f16.f32 {%0, %1, %2, %3}, {%4, %4}, {%5}, {%0, %1, %2, %3};"
               : "+f"(c[0]), "+f"(c[1]), "+f"(c[2]), "+f"(c[3])
               : "r"(a), "r"(b));
}
