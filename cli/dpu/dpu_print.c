/* What `membound dpu run` has to say, as text and as JSON. */
#include "dpu_job.h"
#include "io/decimal.h"
#include "io/json.h"
#include "io/print.h"
#include "io/text_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const mbd_dpu_chip_info *chip_of(const dpu_job *dpu) {
    return mbd_dpu_chip_describe(mbd_dpu_program_describe(dpu->program)->chip);
}

static const char *rule_of(const dpu_job *dpu) {
    return mbd_dpu_hazard_rule_name(
        (mbd_dpu_hazard_rule)dpu->work->given[OPTION_DPU_HAZARD].integer);
}

static bool is_printed(const dpu_place *place) {
    return place->option == OPTION_DPU_GET && !place->file;
}

/* ---- Text ---- */

static bool print_values(const dpu_job *dpu, const dpu_place *place) {
    char *name = printable_copy(place->name);
    bool done = name != NULL;
    for (int i = 0; done && i < dpu->dpus; i++) {
        if (dpu->dpus > 1)
            printf("%s[%d]: ", name, i);
        else
            printf("%s: ", name);
        done = print_rows(dpu_place_memory(dpu, place, i),
                          (mbd_result){1, place->count, place->format});
    }
    free(name);
    return done;
}

static double percent(int64_t part, int64_t whole) {
    return 100.0 * (double)part / (double)whole;
}

static void print_summary(const dpu_job *dpu) {
    const mbd_dpu_run_result *result = &dpu->result;
    const mbd_dpu_counts *total = &result->total;
    printf("Modelled, not measured: %d %s DPU%s at %.0f MHz, %d tasklet%s, hazard rule %s\n",
           dpu->dpus, chip_of(dpu)->name, plural(dpu->dpus), chip_of(dpu)->hertz / 1e6,
           result->tasklets, plural(result->tasklets), rule_of(dpu));
    printf("  cycles        %" PRId64, result->cycles);
    if (dpu->dpus > 1)
        printf(" on DPU %d, the slowest; %" PRId64 " on all", result->slowest_dpu, total->cycles);
    printf("\n  instructions  %" PRId64 " (%.1f%% of the cycles; %.1f%% hazards, %.1f%% idle)\n",
           total->instructions, percent(total->instructions, total->cycles),
           percent(total->hazard_cycles, total->cycles),
           percent(total->idle_cycles, total->cycles));
    printf("  DMA           %s read, %s written (busy for %.1f%% of the cycles)\n",
           size_text(total->dma_read_bytes).text, size_text(total->dma_written_bytes).text,
           percent(total->dma_cycles, total->cycles));
    printf("  time          %.4g ms to run; %.4g ms in, %.4g ms to launch, %.4g ms out\n",
           1e3 * result->seconds, 1e3 * dpu->seconds_in, 1e3 * mbd_dpu_launch_seconds(dpu->dpus),
           1e3 * dpu->seconds_out);
}

static bool print_profile(const dpu_job *dpu) {
    int count = 0;
    const mbd_dpu_profile_row *rows = mbd_dpu_model_profile(dpu->model, &count);
    printf("\n%15s %6s %13s %11s %11s %11s  label\n", "modelled cycles", "share", "instructions",
           "hazards", "idle", "DMA bytes");
    for (const mbd_dpu_profile_row *row = rows; row < rows + count; row++) {
        const mbd_dpu_counts *counts = &row->counts;
        char *label = printable_copy(row->label);
        if (!label)
            return false;
        printf("%15" PRId64 " %5.1f%% %13" PRId64 " %11" PRId64 " %11" PRId64 " %11" PRId64
               "  %s\n",
               counts->cycles, percent(counts->cycles, dpu->result.total.cycles),
               counts->instructions, counts->hazard_cycles, counts->idle_cycles,
               counts->dma_read_bytes + counts->dma_written_bytes, label);
        free(label);
    }
    return true;
}

static bool print_text(const dpu_job *dpu) {
    for (int i = 0; i < dpu->place_count; i++)
        if (is_printed(&dpu->places[i]) && !print_values(dpu, &dpu->places[i]))
            return false;
    print_summary(dpu);
    return !dpu->work->given[OPTION_DPU_PROFILE].text || print_profile(dpu);
}

/* ---- JSON ---- */

static json_t *json_of_counts(const mbd_dpu_counts *counts) {
    // clang-format off
    return json_pack("{s:I, s:I, s:I, s:I, s:I, s:I, s:I}",
                     "cycles", (json_int_t)counts->cycles,
                     "instructions", (json_int_t)counts->instructions,
                     "hazard_cycles", (json_int_t)counts->hazard_cycles,
                     "idle_cycles", (json_int_t)counts->idle_cycles,
                     "dma_cycles", (json_int_t)counts->dma_cycles,
                     "dma_read_bytes", (json_int_t)counts->dma_read_bytes,
                     "dma_written_bytes", (json_int_t)counts->dma_written_bytes);
    // clang-format on
}

static json_t *json_of_run(const dpu_job *dpu) {
    int count = 0;
    const mbd_dpu_profile_row *rows = mbd_dpu_model_profile(dpu->model, &count);
    json_t *profile = json_array();
    for (int i = 0; profile && i < count; i++)
        profile = json_appended(profile, json_with(json_of_counts(&rows[i].counts), "label",
                                                   json_of_name(rows[i].label)));
    // clang-format off
    return json_pack("{s:s, s:b, s:s, s:f, s:s, s:i, s:i, s:I, s:i, s:{s:f, s:f, s:f, s:f}, s:o, s:o, s:i, s:f}",
                     "version", mbd_version(),
                     "modelled", true,
                     "chip", chip_of(dpu)->name,
                     "hertz", chip_of(dpu)->hertz,
                     "hazard_rule", rule_of(dpu),
                     "dpus", dpu->dpus,
                     "tasklets", dpu->result.tasklets,
                     "cycles", (json_int_t)dpu->result.cycles,
                     "slowest_dpu", dpu->result.slowest_dpu,
                     "modelled_seconds",
                         "in", dpu->seconds_in,
                         "launch", mbd_dpu_launch_seconds(dpu->dpus),
                         "run", dpu->result.seconds,
                         "out", dpu->seconds_out,
                     "total", json_of_counts(&dpu->result.total),
                     "profile", profile,
                     "host_threads", mbd_threads(),
                     "host_seconds", dpu->work->seconds);
    // clang-format on
}

/* Returns the end of the text. What JSON cannot hold as a number becomes a string. */
static char *write_value(char *out, mbd_format format, const void *at) {
    int64_t whole = 0;
    double real = NAN;
    if (format == MBD_U64)
        return decimal_u64(out, *(uint64_t *)memcpy(&whole, at, sizeof whole));
    if (mbd_format_describe(format)->kind != MBD_KIND_FLOAT) {
        (void)mbd_cast(format, at, MBD_I64, &whole, 1, NULL);
        return decimal_i64(out, whole);
    }
    (void)mbd_cast(format, at, MBD_F64, &real, 1, NULL);
    if (!isfinite(real))
        return stpcpy(out, isnan(real) ? "\"nan\"" : real > 0 ? "\"inf\"" : "\"-inf\"");
    return format == MBD_F64 ? decimal_f64(out, real) : decimal_f32(out, (float)real);
}

/* The values are written as they go: all of MRAM would take gigabytes as jansson's objects. */
static bool print_place(const dpu_job *dpu, const dpu_place *place) {
    const int64_t value_bytes = mbd_format_row_bytes(place->format, 1);
    fputs("\n    {", stdout);
    if (!json_write(stdout,
                    json_pack("{s:o, s:I, s:s}", "symbol", json_of_name(place->name), "offset",
                              (json_int_t)place->offset, "format", mbd_format_name(place->format)),
                    JSON_EMBED))
        return false;
    fputs(", \"values\": [", stdout);
    for (int i = 0; i < dpu->dpus && !ferror(stdout); i++) {
        const uint8_t *at = dpu_place_memory(dpu, place, i);
        fputs(i ? ",\n      [" : "\n      [", stdout);
        for (int64_t k = 0; k < place->count; k++) {
            char text[DECIMAL_ROOM + 2];
            char *end = write_value(text, place->format, at + k * value_bytes);
            end = stpcpy(end, k + 1 < place->count ? ", " : "]");
            fwrite_unlocked(text, 1, (size_t)(end - text), stdout);
        }
    }
    fputs("]}", stdout);
    return true;
}

static bool print_json(const dpu_job *dpu) {
    fputs("{\n  \"outputs\": [", stdout);
    const char *comma = "";
    for (const dpu_place *place = dpu->places; place < dpu->places + dpu->place_count; place++) {
        if (!is_printed(place))
            continue;
        fputs(comma, stdout);
        comma = ",";
        if (!print_place(dpu, place))
            return false;
    }
    fputs("],", stdout);
    if (!json_write(stdout, json_of_run(dpu), JSON_EMBED | JSON_INDENT(2)))
        return false;
    puts("}");
    return true;
}

static bool print_stats(FILE *out, const void *dpu) {
    return json_print(out, json_of_run(dpu));
}

bool dpu_print_run(const dpu_job *dpu) {
    const option_value *given = dpu->work->given;
    const char *stats = given[OPTION_DPU_STATS].text;
    return (given[OPTION_JSON].text ? print_json(dpu) : print_text(dpu)) && flush_output() &&
           (!stats || text_file_write(stats, print_stats, dpu));
}
