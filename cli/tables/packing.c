#include "packing.h"

#include "progress.h"
#include "traces.h"

bool packing_read(job *work, packing_request *request, const mbd_pack_options **options) {
    const option_value *given = work->given;
    const char *command = work->command->name;
    *options = NULL;
    if (!given[OPTION_PACK_LOOKUP].text)
        return !given[OPTION_HOT_FROM].text || given[OPTION_RESIDENCE].text ||
               FAIL_USAGE(command, "--hot-from needs --residence or --pack lookup");
    if (given[OPTION_MEMORY].text || given[OPTION_DEVICE].text)
        return FAIL_USAGE(command, "--pack copies the table to RAM, so it does not go with %s",
                          given[OPTION_MEMORY].text ? "--memory" : "--device");
    request->options = (mbd_pack_options)MBD_PACK_OPTIONS_INIT;
    request->options.hot_bytes = given[OPTION_HOT_SIZE].integer;
    request->options.progress = progress_callback();
    if (given[OPTION_HOT_FROM].text) {
        if (!traces_read_lookups(work, OPTION_HOT_FROM, &request->lookups))
            return false;
        request->options.lookups = &request->lookups;
    }
    *options = &request->options;
    progress_start("packing");
    return true;
}

bool packing_succeeded(job *work, mbd_status status) {
    progress_stop();
    if (!traces_succeeded(work, OPTION_HOT_FROM, status))
        return false;
    input_free(&work->inputs[OPTION_HOT_FROM]);

    const mbd_packing *packing = mbd_table_packing(work->table);
    if (packing && packing->no_hot_rows)
        report("note: no rows were copied as hot: %s", packing->no_hot_rows);
    return true;
}

bool packing_apply(job *work) {
    packing_request request;
    const mbd_pack_options *options = NULL;
    if (!packing_read(work, &request, &options))
        return false;
    if (!options)
        return true;
    mbd_table *in_file = work->table;
    const mbd_status status =
        mbd_table_pack_with(in_file, MBD_FOR_LOOKUP, options, &work->table, &work->error);
    mbd_table_close(in_file);
    work->info = mbd_table_describe(work->table);
    return packing_succeeded(work, status);
}

json_t *json_of_packing(const mbd_table *table) {
    const mbd_packing *packing = mbd_table_packing(table);
    if (!packing)
        return json_null();
    // clang-format off
    return json_pack("{s:I, s:I, s:I, s:f, s:f, s:s?, s:i}",
                     "bytes", (json_int_t)packing->bytes,
                     "row_lines", (json_int_t)packing->row_lines,
                     "hot_rows", (json_int_t)packing->hot_rows,
                     "hot_share", packing->hot_share,
                     "hot_speedup", packing->hot_speedup,
                     "no_hot_rows", packing->no_hot_rows,
                     "nodes", packing->nodes);
    // clang-format on
}
