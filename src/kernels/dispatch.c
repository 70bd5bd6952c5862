/* Putting the instruction sets together from their families of kernels, and choosing one. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdlib.h>

#include "base/error.h"
#include "kernels/engram.h"
#include "kernels/layout.h"
#include "platform/cpu.h"

/* The build defines two lists from cmake/KernelSets.cmake. MBD_SETS has X(name, base, features,
 * lanes) for each vector set, the best last, and MBD_FAMILIES has X(set, family). */
#define X(set, ...) SET_##set,
enum { SET_scalar, MBD_SETS SETS };
#undef X

#define X(set, family) extern const mbd_isa_kernels mbd_##family##_family_##set;
MBD_FAMILIES
#undef X

static struct set {
    mbd_isa_kernels kernels;
    mbd_lookup_kernels lookup[MBD_FORMAT_END];
    mbd_gemv_kernels gemv[MBD_FORMAT_END];
    mbd_encoder encode[MBD_FORMAT_END];
} sets[SETS];

static _Atomic(const mbd_isa_kernels *) current;

static const mbd_isa_kernels *set_at(int index) {
    return index == SET_scalar ? &mbd_scalar_kernels : &sets[index].kernels;
}

static void add_family(struct set *set, const mbd_isa_kernels *family) {
    mbd_isa_kernels *kernels = &set->kernels;
    kernels->ids = family->ids ? family->ids : kernels->ids;
    kernels->gates = family->gates ? family->gates : kernels->gates;
    kernels->converters = family->converters ? family->converters : kernels->converters;
    kernels->wide = family->wide ? family->wide : kernels->wide;
    kernels->engram = family->engram ? family->engram : kernels->engram;
    kernels->planes = family->planes ? family->planes : kernels->planes;
    kernels->layout = family->layout ? family->layout : kernels->layout;
    for (int format = 0; format < MBD_FORMAT_END; format++) {
        if (family->lookup && family->lookup[format].combine[MBD_COMBINE_SUM])
            set->lookup[format] = family->lookup[format];
        if (family->encode && family->encode[format])
            set->encode[format] = family->encode[format];
        if (!family->gemv)
            continue;
        /* Vectors are prepared for one kernel, so those go together. */
        const mbd_gemv_kernels before = set->gemv[format];
        const mbd_gemv_kernels *added = &family->gemv[format];
        set->gemv[format] = added->codes ? *added : before;
        set->gemv[format].floats = added->floats ? added->floats : before.floats;
        set->gemv[format].columns = added->floats ? added->columns : before.columns;
        set->gemv[format].decode = added->floats ? added->decode : before.decode;
    }
}

/* A set starts with its base's kernels. Those by format depend on the number of lanes, through the
 * panels and the shortest row, so a wider set has only its own. */
__attribute__((unused)) static void add_set(int index, const char *name, int below,
                                            unsigned features, int lanes) {
    const mbd_isa_kernels *base = set_at(below);
    struct set *set = &sets[index];
    if (lanes == base->lanes)
        *set = sets[below];
    set->kernels = *base;
    set->kernels.name = name;
    set->kernels.features |= features;
    set->kernels.lanes = lanes;
    set->kernels.base = base;
    set->kernels.lookup = set->lookup;
    set->kernels.gemv = set->gemv;
    set->kernels.encode = set->encode;
#define X(owner, family)      \
    if (index == SET_##owner) \
        add_family(set, &mbd_##family##_family_##owner);
    MBD_FAMILIES
#undef X
}

static void add_sets(void) {
#define X(set, base, features, lanes) add_set(SET_##set, #set, SET_##base, features, lanes);
    MBD_SETS
#undef X
}

/* The best comes first. */
static const mbd_isa_kernels *ranked(int rank) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    (void)pthread_once(&once, add_sets);
    return set_at(SETS - 1 - rank);
}

static bool runs_on(const mbd_isa_kernels *isa, unsigned features) {
    return (isa->features & ~features) == 0;
}

const mbd_isa_kernels *mbd_best_kernels(unsigned features) {
    int rank = 0;
    while (!runs_on(ranked(rank), features))
        rank++;
    return ranked(rank);
}

/* The set of that name, or with no name the best that is available. */
static const mbd_isa_kernels *find(const char *name) {
    if (!name)
        return mbd_best_kernels(mbd_cpu_features());
    for (int rank = 0; rank < SETS; rank++)
        if (strcmp(name, ranked(rank)->name) == 0)
            return ranked(rank);
    return NULL;
}

const mbd_isa_kernels *mbd_current_kernels(void) {
    const mbd_isa_kernels *isa = current;
    if (isa)
        return isa;
    const mbd_isa_kernels *wanted = find(getenv("MEMBOUND_ISA"));
    (void)atomic_compare_exchange_strong(
        &current, &isa, wanted && runs_on(wanted, mbd_cpu_features()) ? wanted : find(NULL));
    return current;
}

const char *mbd_isa(void) {
    return mbd_current_kernels()->name;
}

mbd_status mbd_set_isa(const char *name, mbd_error *error) {
    const mbd_isa_kernels *isa = find(name);
#define X(set, ...) ", " #set
    if (!isa)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "unknown instruction set '%.64s'; this build has scalar" MBD_SETS,
                        name ? name : "");
#undef X
    if (!runs_on(isa, mbd_cpu_features()))
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "this CPU cannot run %s", isa->name);
    current = isa;
    return MBD_OK;
}

bool mbd_variant_at(size_t index, mbd_variant *variant) {
    for (int rank = 0; rank < SETS; rank++) {
        const mbd_isa_kernels *isa = ranked(rank);
        for (int format = MBD_FORMAT_AUTO + 1; format < MBD_FORMAT_END; format++) {
            const bool exists = !isa->base || isa->gemv[format].floats || isa->gemv[format].codes;
            if (exists && index-- == 0) {
                *variant =
                    (mbd_variant){isa->name, (mbd_format)format, runs_on(isa, mbd_cpu_features())};
                return true;
            }
        }
    }
    return false;
}
