#include <mma.h>
using namespace nvcuda::wmma;

extern "C" __global__ void k() { fragment<matrix_a, 16, 8, 16, half, row_major> a; }
