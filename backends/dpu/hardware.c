/* UPMEM's ranks as a machine. This has run against a stand-in for libdpu, never on hardware.
 *
 * Each rank is claimed by its path, and so is a set of its own to the SDK. Calls are asynchronous,
 * which lets the SDK's threads, bound to each rank's node, serve all ranks at once. */
#include <stdio.h>

#include "libdpu.h"
#include "machine.h"
#include "ranks.h"
#include "sources.h"

typedef struct held_rank {
    int number;
    sdk_set all, dpus[MBD_DPU_RANK_SIZE];
} held_rank;

typedef struct hardware_set {
    dpu_set set;
    sdk library;
    held_rank *held; /* beside set.ranks */
} hardware_set;

mbd_status dpu_find_hardware(int *ranks, mbd_dpu_chip *chip, mbd_error *error) {
    dpu_rank_sites sites = {0};
    const mbd_status status = dpu_list_ranks(&sites, error);
    *ranks = (int)sites.count;
    *chip = sites.count ? sites.items[0].chip : MBD_DPU_V1B;
    free(sites.items);
    sdk library;
    return status == MBD_OK ? sdk_load(&library, error) : status;
}

static mbd_status check(const sdk *library, int result, const char *call, int rank,
                        mbd_error *error) {
    if (result == SDK_OK)
        return MBD_OK;
    char *cause = library->error_to_string(result);
    mbd_error_set(error, MBD_ERROR_DEVICE, 0, "dpu_%s failed on /dev/dpu_rank%d: %s", call, rank,
                  cause ? cause : "no reason given");
    free(cause);
    return MBD_ERROR_DEVICE;
}

#define CALL(self, rank, error, name, ...) \
    check(&(self)->library, (self)->library.name(__VA_ARGS__), #name, (rank)->number, error)

static void release(dpu_set *set) {
    hardware_set *self = (hardware_set *)set;
    for (int i = 0; i < set->rank_count; i++)
        (void)self->library.free(self->held[i].all);
    free(set->ranks);
    free(self->held);
    free(self);
}

/* Returns how many of the wanted DPUs the rank gave. Another process may have been quicker. */
static int try_rank(hardware_set *self, const dpu_rank_site *site, int wanted, mbd_error *why_not) {
    held_rank *rank = &self->held[self->set.rank_count];
    char profile[64];
    (void)snprintf(profile, sizeof profile, "backend=hw,rankPath=/dev/dpu_rank%d", site->number);
    rank->number = site->number;
    if (CALL(self, rank, why_not, alloc_ranks, 1, profile, &rank->all) != MBD_OK)
        return 0;
    int count = 0;
    for (sdk_iterator at = self->library.set_dpu_iterator_from(&rank->all);
         at.has_next && count < mbd_min(wanted, MBD_DPU_RANK_SIZE);
         self->library.set_dpu_iterator_next(&at))
        rank->dpus[count++] = at.next;
    if (!count)
        (void)self->library.free(rank->all);
    return count;
}

static mbd_status claim_ranks(hardware_set *self, dpu_rank_sites *sites, int dpus,
                              mbd_error *error) {
    MBD_TRY(dpu_list_ranks(sites, error));
    MBD_TRY(sdk_load(&self->library, error));
    dpu_set *set = &self->set;
    set->chip = sites->items[0].chip;
    set->ranks = calloc(sites->count, sizeof *set->ranks);
    self->held = calloc(sites->count, sizeof *self->held);
    if (!set->ranks || !self->held)
        return MBD_FAIL_MEMORY(error, sites->count * sizeof *self->held);
    mbd_error refusal = {0};
    int found = 0;
    for (dpu_rank_site *site; found < dpus && (site = dpu_next_rank(sites));) {
        const int count = try_rank(self, site, dpus - found, &refusal);
        site->state = count ? RANK_OURS : RANK_BUSY;
        if (count)
            set->ranks[set->rank_count++] = (dpu_rank){found, count, site->node};
        found += count;
    }
    if (found == dpus)
        return MBD_OK;
    return MBD_FAIL(error, MBD_ERROR_DEVICE,
                    "%d DPUs are needed, but only %d are free and enabled, in %d of %zu ranks%s%s",
                    dpus, found, set->rank_count, sites->count, refusal.status ? "; " : "",
                    refusal.message);
}

static mbd_status claim(int dpus, int64_t bytes, dpu_set **set, mbd_error *error) {
    (void)bytes;
    hardware_set *self = calloc(1, sizeof *self);
    if (!self)
        return MBD_FAIL_MEMORY(error, sizeof *self);
    dpu_rank_sites sites = {0};
    const mbd_status status = claim_ranks(self, &sites, dpus, error);
    free(sites.items);
    if (status == MBD_OK)
        *set = &self->set;
    else
        release(&self->set);
    return status;
}

static mbd_status load(dpu_set *set, const mbd_dpu_program *program, mbd_error *error) {
    const hardware_set *self = (hardware_set *)set;
    const mbd_dpu_program_info *info = mbd_dpu_program_describe(program);
    for (const held_rank *rank = self->held; rank < self->held + set->rank_count; rank++)
        MBD_TRY(CALL(self, rank, error, load_from_memory, rank->all, (uint8_t *)info->elf,
                     info->elf_bytes, NULL));
    return MBD_OK;
}

/* DPUs of the last rank that are not needed get the vector, and run on whatever their MRAM holds.
 * No kernel's addresses or loops depend on the weights, and their results are never read. */
static mbd_status transfer(dpu_set *set, int index, mbd_dpu_transfer kind, int64_t offset,
                           uint8_t *buffer, int64_t bytes, mbd_error *error) {
    const hardware_set *self = (hardware_set *)set;
    const held_rank *rank = &self->held[index];
    if (kind == MBD_DPU_BROADCAST)
        return CALL(self, rank, error, broadcast_to, rank->all, DPU_HEAP, (uint32_t)offset, buffer,
                    (size_t)bytes, SDK_TRANSFER_ASYNC);
    for (int i = 0; i < set->ranks[index].count; i++)
        MBD_TRY(CALL(self, rank, error, prepare_xfer, rank->dpus[i], buffer + i * bytes));
    return CALL(self, rank, error, push_xfer, rank->all,
                kind == MBD_DPU_TO_DPUS ? SDK_TO_DPU : SDK_FROM_DPU, DPU_HEAP, (uint32_t)offset,
                (size_t)bytes, SDK_TRANSFER_ASYNC);
}

static mbd_status launch(dpu_set *set, mbd_error *error) {
    const hardware_set *self = (hardware_set *)set;
    for (const held_rank *rank = self->held; rank < self->held + set->rank_count; rank++)
        MBD_TRY(CALL(self, rank, error, launch, rank->all, SDK_LAUNCH_ASYNC));
    return MBD_OK;
}

/* Waits for every rank, whatever the others report, since they may still be using buffers. */
static mbd_status wait_for(dpu_set *set, mbd_error *error) {
    const hardware_set *self = (hardware_set *)set;
    mbd_status status = MBD_OK;
    for (const held_rank *rank = self->held; rank < self->held + set->rank_count; rank++)
        if (CALL(self, rank, status == MBD_OK ? error : NULL, sync, rank->all) != MBD_OK)
            status = MBD_ERROR_DEVICE;
    return status;
}

const dpu_machine dpu_hardware_machine = {false, claim, release, load, transfer, launch, wait_for};
