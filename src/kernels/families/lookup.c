/* Gather, bags and the gated mean. */
#include "kernels/vector.h"

#include "kernels/gate_loops.h"
#include "kernels/id_loops.h"
#include "kernels/lookup_loops.h"
#include "kernels/wide_loops.h"

MBD_FAMILY = {.ids = &id_kernels,
              .gates = MBD_FOR_ISA(mbd_gates),
              .wide = MBD_FOR_ISA(mbd_wide),
              .lookup = lookup_kernels};
