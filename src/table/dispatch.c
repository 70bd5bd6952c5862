/* Handing operations to a table's device. */
#include "table/record.h"
#include "table/resident.h"

/* A call, with what its back end needs beside it. */
typedef struct bound_call {
    const mbd_resident *resident;
    const void *call;
} bound_call;

#define DEFINE_LAUNCH(operation)                                                             \
    static mbd_status launch_##operation(const void *context, const mbd_launch *launch,      \
                                         mbd_error *error) {                                 \
        const bound_call *bound = context;                                                   \
        const mbd_device *device = bound->resident->device;                                  \
        return device->backend->operation(device->context, launch, &bound->resident->placed, \
                                          bound->call, error);                               \
    }
DEFINE_LAUNCH(gather)
DEFINE_LAUNCH(bag)
DEFINE_LAUNCH(gated_mean)
DEFINE_LAUNCH(gemv)

static mbd_status find_backend(mbd_dispatch how, const mbd_backend **backend, mbd_error *error) {
    const mbd_resident *resident = how.table->resident;
    if (!resident)
        return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                        "the arrays are on a device, but the table is on the CPU: move it there");
    if (!resident->is_placed)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "the scale of a table on %s can only be read",
                        mbd_device_name(resident->device));
    if (how.slice.index != 0 || how.slice.count < 0 || how.slice.count > 1)
        return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                        "%s does an operation whole, not as slice %d among %d",
                        mbd_device_name(resident->device), how.slice.index, how.slice.count);
    *backend = resident->device->backend;
    return MBD_OK;
}

#define REQUIRE_OPERATION(how, operation, name, error)                           \
    do {                                                                         \
        const mbd_backend *backend = NULL;                                       \
        MBD_TRY(find_backend(how, &backend, error));                             \
        if (!backend->operation)                                                 \
            return MBD_FAIL_LACKING(error, (how).table->resident->device, name); \
    } while (0)

/* Ids in host memory are checked and recorded here, as they would be for the CPU. */
static mbd_status admit_ids(mbd_dispatch how, mbd_stream_source source, int64_t count,
                            mbd_error *error) {
    if (mbd_arrays_on_device(how.queue))
        return mbd_tap_is_on(&how.table->tap)
                   ? MBD_FAIL(error, MBD_ERROR_UNSUPPORTED,
                              "the table's lookups are being recorded, but ids on a device cannot "
                              "be: give them in host memory")
                   : MBD_OK;
    source.table = how.table;
    MBD_TRY(mbd_check_id_values(&source, 0, count, error));
    mbd_record_lookups(&source, count, (mbd_slice){0});
    return MBD_OK;
}

static mbd_operand ids_operand(const char *name, mbd_ids *ids) {
    const int64_t count = ids->format == MBD_FORMAT_AUTO ? 0 : ids->count;
    return (mbd_operand){name, (void *)&ids->data, count * mbd_value_bytes(ids->format), false};
}

static mbd_operand floats_operand(const char *name, void *pointer, int64_t count) {
    return (mbd_operand){name, pointer, count * (int64_t)sizeof(float), false};
}

/* It is every call's first operand. */
static mbd_operand output_operand(void *pointer, mbd_result result) {
    return (mbd_operand){"the output", pointer,
                         result.count * result.width * mbd_value_bytes(result.format), true};
}

static mbd_status run(mbd_dispatch how, const void *call, const void *out, mbd_device_work *work,
                      mbd_error *error) {
    const mbd_resident *resident = how.table->resident;
    /* With no result to write, only the device's own ids are left to check. */
    if (work->operands[0].bytes == 0 && !mbd_arrays_on_device(how.queue) &&
        !mbd_is_delegated(how.table))
        return MBD_OK;
    const uintptr_t start = (uintptr_t)out;
    const mbd_buffer output = {.start = start, .end = start + (uintptr_t)work->operands[0].bytes};
    if (resident->twin)
        MBD_TRY(mbd_check_outside(resident->twin, output, error));
    const bound_call bound = {resident, call};
    work->call = &bound;
    const mbd_status status = mbd_device_run(resident->device, how.queue, work, error);
    work->call = NULL;
    return mbd_resident_conclude(how.table, status, error);
}

mbd_status mbd_dispatch_gather(mbd_dispatch how, mbd_gather_call call, mbd_error *error) {
    REQUIRE_OPERATION(how, gather, "gather", error);
    MBD_TRY(admit_ids(how, (mbd_stream_source){.ids = call.ids}, call.ids.count, error));
    const mbd_result result = {call.ids.count, how.table->info.width, call.format};
    mbd_device_work work = {
        .launch = launch_gather,
        .operands = {output_operand((void *)&call.out, result), ids_operand("the ids", &call.ids)}};
    return run(how, &call, call.out, &work, error);
}

mbd_status mbd_dispatch_bag(mbd_dispatch how, mbd_bag_call call, mbd_error *error) {
    REQUIRE_OPERATION(how, bag, "bag", error);
    mbd_bag_options *options = &call.options;
    const bool ends_early = options->include_last_offset && !mbd_arrays_on_device(how.queue);
    MBD_TRY(admit_ids(how,
                      (mbd_stream_source){.ids = call.ids,
                                          .has_padding = options->has_padding,
                                          .padding_id = options->padding_id},
                      ends_early ? mbd_id_at(options->offsets, call.result.count) : call.ids.count,
                      error));
    mbd_device_work work = {
        .launch = launch_bag,
        .operands = {output_operand((void *)&call.out, call.result),
                     ids_operand("the ids", &call.ids),
                     ids_operand("the offsets", &options->offsets),
                     floats_operand("the weights", (void *)&options->weights, call.ids.count)}};
    return run(how, &call, call.out, &work, error);
}

mbd_status mbd_dispatch_gated_mean(mbd_dispatch how, mbd_gated_mean_call call, mbd_error *error) {
    REQUIRE_OPERATION(how, gated_mean, "gated mean", error);
    MBD_TRY(admit_ids(how, (mbd_stream_source){.ids = call.ids}, call.ids.count, error));
    const int64_t width = how.table->info.width;
    mbd_device_work work = {
        .launch = launch_gated_mean,
        .operands = {output_operand((void *)&call.out, (mbd_result){call.batch, width, MBD_F32}),
                     ids_operand("the ids", &call.ids),
                     floats_operand("the hidden state", (void *)&call.hidden, call.batch * width),
                     floats_operand("the gate", (void *)&call.gate,
                                    call.shared_gate ? width : call.batch * width)}};
    return run(how, &call, call.out, &work, error);
}

int64_t mbd_resident_gemv_workspace(const mbd_table *table, const mbd_gemv_call *call) {
    const mbd_resident *resident = table->resident;
    if (!resident || !resident->is_placed || !resident->device->backend->gemv_workspace ||
        call->result.count == 0 || call->result.width == 0)
        return 0;
    return resident->device->backend->gemv_workspace(resident->device->context, &resident->placed,
                                                     call);
}

mbd_status mbd_dispatch_gemv(mbd_dispatch how, mbd_gemv_call call, mbd_error *error) {
    REQUIRE_OPERATION(how, gemv, "GEMV", error);
    const int64_t x_bytes = call.x.count * call.x.length * mbd_value_bytes(call.x.format);
    mbd_device_work work = {.launch = launch_gemv,
                            .workspace_bytes = mbd_resident_gemv_workspace(how.table, &call),
                            .operands = {output_operand((void *)&call.out, call.result),
                                         {"x", (void *)&call.x.data, x_bytes, false}}};
    return run(how, &call, call.out, &work, error);
}
