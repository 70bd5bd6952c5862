#include "kernels/avx2/vector.h"

#include "kernels/engram_loops.h"
