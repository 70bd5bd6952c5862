#include "kernels/avx2/vector.h"

#include "kernels/gemv_loops.h"
