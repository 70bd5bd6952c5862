#include "devices.h"

#include "cluster.h"
#include "progress.h"
#include "traces.h"

/* Each is handed to the device under the name that it has there. */
static const struct {
    option_id id;
    const char *name;
} forwarded[] = {{OPTION_RESIDENCE, "residence"},
                 {OPTION_DPUS, "dpus"},
                 {OPTION_KERNEL, "kernel"},
                 {OPTION_HAZARD_RULE, "hazard_rule"}};

static mbd_status move(job *work, const mbd_device *device, const mbd_move_options *options) {
    if (!work->engram) {
        mbd_table *on_cpu = work->table;
        const mbd_status status = mbd_table_to(on_cpu, device, options, &work->table, &work->error);
        mbd_table_close(on_cpu);
        return status;
    }
    mbd_engram *on_cpu = work->engram;
    const mbd_status status = mbd_engram_to(on_cpu, device, options, &work->engram, &work->error);
    mbd_engram_close(on_cpu);
    work->table = work->engram ? (mbd_table *)mbd_engram_describe(work->engram)->table : NULL;
    return status;
}

bool devices_move(job *work) {
    const option_value *given = work->given;
    const mbd_device *device = NULL;
    if (!given[OPTION_DEVICE].text || cluster_is_on())
        return true;
    if (given[OPTION_WHOLE_ROWS].text)
        return FAIL_USAGE(work->command->name, "--whole-rows goes with --device mpi");
    if (!succeeded(mbd_device_open(given[OPTION_DEVICE].text, &device, &work->error), &work->error))
        return false;

    mbd_device_option chosen[COUNT_OF(forwarded)];
    mbd_move_options options = MBD_MOVE_OPTIONS_INIT;
    options.options = chosen;
    for (size_t i = 0; i < COUNT_OF(forwarded); i++)
        if (given[forwarded[i].id].text)
            chosen[options.option_count++] =
                (mbd_device_option){forwarded[i].name, given[forwarded[i].id].text};
    mbd_lookups lookups;
    if (given[OPTION_HOT_FROM].text) {
        if (!traces_read_lookups(work, OPTION_HOT_FROM, &lookups))
            return false;
        options.hot_lookups = &lookups;
        options.hot_bytes = given[OPTION_HOT_SIZE].integer;
    }
    options.progress = progress_callback();

    progress_start("moving");
    const mbd_status status = move(work, device, &options);
    progress_stop();
    work->info = mbd_table_describe(work->table);
    if (!traces_succeeded(work, OPTION_HOT_FROM, status))
        return false;
    input_free(&work->inputs[OPTION_HOT_FROM]);

    const mbd_device_info *info = mbd_device_describe(device);
    if (info->label)
        report("note: %s: %s", info->name, info->label);
    return true;
}

static json_t *json_of_device(const mbd_device *device) {
    const mbd_device_info *info = mbd_device_describe(device);
    return json_pack("{s:s, s:o, s:I, s:s?}", "name", info->name, "model",
                     json_of_name(info->model), "memory_bytes", (json_int_t)info->memory_bytes,
                     "label", info->label);
}

json_t *json_of_table_device(const mbd_table *table) {
    if (!mbd_table_device(table))
        return json_null();
    json_t *device = json_of_device(mbd_table_device(table));
    mbd_statistic statistics[MBD_MAX_STATISTICS];
    const size_t count = mbd_table_statistics(table, statistics);
    for (const mbd_statistic *one = statistics; device && one < statistics + count; one++) {
        json_t *value = one->kind == MBD_STATISTIC_INTEGER ? json_integer(one->integer)
                        : one->kind == MBD_STATISTIC_REAL  ? json_real(one->real)
                                                           : json_string(one->text);
        device = json_with(device, one->name, value);
    }
    return device;
}

static json_t *json_of_absence(const char *name, const mbd_error *error) {
    return json_pack("{s:s, s:s}", "name", name, "unavailable", error->message);
}

json_t *json_of_devices(void) {
    json_t *devices = json_array();
    const char *kind = NULL;
    for (size_t i = 0; (kind = mbd_device_kind_at(i)); i++) {
        int count = 0;
        mbd_error error;
        if (mbd_device_count(kind, &count, &error) != MBD_OK)
            devices = json_appended(devices, json_of_absence(kind, &error));
        for (int index = 0; index < count; index++) {
            phrase name = {0};
            phrase_add(&name, "%s:%d", kind, index);
            const mbd_device *device = NULL;
            devices = json_appended(devices, mbd_device_open(name.text, &device, &error) == MBD_OK
                                                 ? json_of_device(device)
                                                 : json_of_absence(name.text, &error));
        }
    }
    return json_appended(devices, json_of_mpi());
}
