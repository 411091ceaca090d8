#include <mma.h>
using namespace nvcuda::wmma;

extern "C" __global__ void k(half* out) {
  fragment<accumulator, 16, 16, 16, float> sum;
  store_matrix_sync(out, sum, 16, mem_row_major);
}
