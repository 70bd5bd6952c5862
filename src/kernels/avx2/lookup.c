#include "kernels/avx2/vector.h"

#include "kernels/gate_loops.h"
#include "kernels/id_loops.h"
#include "kernels/lookup_loops.h"
