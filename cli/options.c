/* The one table of options, with the values that each accepts. */
#include "options.h"

#include "commands.h"
#include "report.h"

#include <bench.h>
#include <membound/dpu.h>
#include <membound/layout.h>
#include <membound/tierer.h>

static const char *format_at(size_t index, bool (*suits)(const mbd_format_info *)) {
    for (mbd_format format = MBD_FORMAT_AUTO + 1; format < MBD_FORMAT_END; format++) {
        const mbd_format_info *info = mbd_format_describe(format);
        if ((!suits || suits(info)) && index-- == 0)
            return info->name;
    }
    return NULL;
}

static bool is_plain(const mbd_format_info *info) {
    return info->plain;
}

static bool is_writable(const mbd_format_info *info) {
    return info->writable;
}

static const char *any_format(size_t index) {
    return format_at(index, NULL);
}

static const char *plain_format(size_t index) {
    return format_at(index, is_plain);
}

static const char *writable_format(size_t index) {
    return format_at(index, is_writable);
}

static const char *vector_format(size_t index) {
    static const mbd_format formats[] = {MBD_F32, MBD_F64, MBD_I8, MBD_U8, MBD_I4, MBD_U4, MBD_I64};
    return index < COUNT_OF(formats) ? mbd_format_name(formats[index]) : NULL;
}

static const char *bag_mode(size_t index) {
    static const char *const names[] = {
        [MBD_BAG_SUM] = "sum", [MBD_BAG_MEAN] = "mean", [MBD_BAG_MAX] = "max"};
    return index < COUNT_OF(names) ? names[index] : NULL;
}

static const char *scaling(size_t index) {
    static const char *const names[] = {[MBD_SCALING_AUTO] = "auto",
                                        [MBD_SCALING_NONE] = "none",
                                        [MBD_SCALING_TABLE] = "table",
                                        [MBD_SCALING_ROW] = "row",
                                        [MBD_SCALING_BLOCK] = "block"};
    return index < COUNT_OF(names) ? names[index] : NULL;
}

static const char *memory_layout(size_t index) {
    return index == 0 ? "lookup" : NULL;
}

static const char *file_layout(size_t index) {
    return index == 0 ? "disk" : NULL;
}

static const char *sampler(size_t index) {
    return mbd_sampler_name((mbd_sampler)index);
}

static const char *destination(size_t index) {
    return mbd_destination_name((mbd_destination)index);
}

static const char *index_order(size_t index) {
    static const char *const names[] = {
        [MBD_ROW_MAJOR] = "row", [MBD_COLUMN_MAJOR] = "column", [MBD_MORTON] = "morton"};
    return index < COUNT_OF(names) ? names[index] : NULL;
}

static const char *dpu_chip(size_t index) {
    const mbd_dpu_chip_info *chip = mbd_dpu_chip_describe((mbd_dpu_chip)index);
    return chip ? chip->name : NULL;
}

static const char *hazard_rule(size_t index) {
    return mbd_dpu_hazard_rule_name((mbd_dpu_hazard_rule)index);
}

static const char *dpu_kernel(size_t index) {
    static const char *const names[] = {"auto", "baseline", "paper"};
    return index < COUNT_OF(names) ? names[index] : NULL;
}

static const char *bench_suite(size_t index) {
    const char *name = NULL;
    const char *summary = NULL;
    return bench_suite_at(index, &name, &summary) ? name : NULL;
}

#define OPTION(option, value, value_kind) \
    .name = (option), .placeholder = (value), .kind = (value_kind)
#define FLAG(option) OPTION(option, NULL, VALUE_NONE)
#define OPERAND(value, value_kind) OPTION(NULL, value, value_kind)
#define POSITIVE .least = 1, .most = INT64_MAX

const option_spec option_specs[OPTION_COUNT] = {
    [OPTION_FILE] = {OPERAND("FILE", VALUE_PATH)},
    [OPTION_SUITE] = {OPERAND("SUITE", VALUE_CHOICE), .choices = bench_suite},
    [OPTION_TOPIC] = {OPERAND("COMMAND", VALUE_CHOICE), .choices = command_name_at},
    [OPTION_LOOKUPS] = {OPERAND("TRACE|IDS", VALUE_NUMBERS)},
    [OPTION_COMMAND] = {OPERAND("-- CMD...", VALUE_COMMAND)},
    [OPTION_CAPTURE] = {OPERAND("TRACE", VALUE_PATH)},
    [OPTION_TENSOR] = {OPTION("--tensor", "T", VALUE_TEXT),
                       .help = "the tensor, or the common prefix of its numbered pieces; not "
                               "needed when FILE holds one"},
    [OPTION_FORMAT] = {OPTION("--format", "F", VALUE_FORMAT), .choices = any_format,
                       .help = "what a tensor of raw bytes holds"},
    [OPTION_WIDTH] = {OPTION("--width", "N", VALUE_INTEGER), POSITIVE,
                      .help = "the values in a row of raw bytes, or of a tensor with one axis"},
    [OPTION_SCALE] = {OPTION("--scale", "T", VALUE_TEXT),
                      .help = "the tensor of scales, or \"none\"; by default the one beside the "
                              "tensor is applied"},
    [OPTION_SCALE_BLOCK] = {OPTION("--scale-block", "RxC", VALUE_TILE), POSITIVE,
                            .help = "the rows and columns that share a scale, such as 128x128"},
    [OPTION_IDS] = {OPTION("--ids", "IDS", VALUE_NUMBERS), .excludes = {OPTION_EXACT},
                    .help = "the rows, counted from 0"},
    [OPTION_DTYPE] = {OPTION("--dtype", "F", VALUE_FORMAT), .choices = plain_format,
                      .help = "the result's type, by default f32 unless that would change values"},
    [OPTION_OFFSETS] = {OPTION("--offsets", "O", VALUE_NUMBERS),
                        .help = "where each bag starts in a flat list of ids"},
    [OPTION_INCLUDE_LAST_OFFSET] = {FLAG("--include-last-offset"), .needs = OPTION_OFFSETS,
                                    .help = "the final offset ends the last bag and starts none"},
    [OPTION_MODE] = {OPTION("--mode", "MODE", VALUE_CHOICE), .choices = bag_mode,
                     .help = "how a bag's rows are combined, by default sum"},
    [OPTION_WEIGHTS] = {OPTION("--weights", "W", VALUE_NUMBERS),
                        .help = "a factor for each id, shaped like the ids"},
    [OPTION_PADDING_ID] = {OPTION("--padding-id", "N", VALUE_INTEGER), .least = INT64_MIN,
                           .most = INT64_MAX,
                           .help = "an id to leave out, which need not be a row"},
    [OPTION_HIDDEN] = {OPTION("--hidden", "H", VALUE_NUMBERS),
                       .help = "the hidden states, a vector for each position"},
    [OPTION_GATE] = {OPTION("--gate", "G", VALUE_NUMBERS),
                     .help = "a gate vector for each position, or one for all"},
    [OPTION_BIAS] = {OPTION("--bias", "B", VALUE_REAL),
                     .help = "added inside the sigmoid, by default 0.125"},
    [OPTION_LAYER] = {OPTION("--layer", "N", VALUE_INTEGER), .most = INT32_MAX,
                      .excludes = {OPTION_IDS, OPTION_GATE, OPTION_BIAS, OPTION_TENSOR,
                                   OPTION_FORMAT, OPTION_WIDTH, OPTION_SCALE, OPTION_SCALE_BLOCK},
                      .help = "run this whole layer of the model in FILE, counted from 0"},
    [OPTION_TOKENS] = {OPTION("--tokens", "TOKENS", VALUE_NUMBERS), .needs = OPTION_LAYER,
                       .help = "the tokens, a sequence to a line"},
    [OPTION_MASK] = {OPTION("--mask", "M", VALUE_NUMBERS), .needs = OPTION_LAYER,
                     .help = "1 for each token, or 0 where it is padding or part of an image"},
    [OPTION_HISTORY] = {OPTION("--history", "TOKENS", VALUE_NUMBERS), .needs = OPTION_LAYER,
                        .help = "the tokens before these, when the sequences do not start here"},
    [OPTION_PAST] = {OPTION("--past", "P", VALUE_NUMBERS), .needs = OPTION_LAYER,
                     .help = "the convolution's past rows, which go with --history"},
    [OPTION_SAVE_HISTORY] = {OPTION("--save-history", "OUT.npy", VALUE_PATH), .needs = OPTION_LAYER,
                             .help = "write the next run's --history there"},
    [OPTION_SAVE_PAST] = {OPTION("--save-past", "OUT.npy", VALUE_PATH), .needs = OPTION_LAYER,
                          .help = "write the next run's --past there"},
    [OPTION_HASH_ONLY] = {FLAG("--rows"), .needs = OPTION_LAYER,
                          .excludes = {OPTION_HIDDEN, OPTION_PAST, OPTION_SAVE_PAST, OPTION_TRACE,
                                       OPTION_PRELOAD, OPTION_PACK_LOOKUP},
                          .help = "give the rows that the tokens hash to, and stop there"},
    [OPTION_TOKEN_MAP] = {OPTION("--token-map", "MAP", VALUE_NUMBERS), .needs = OPTION_LAYER,
                          .help = "what each token is hashed as, if the model does not hold it"},
    [OPTION_CONFIG] = {OPTION("--config", "FILE.json", VALUE_PATH), .needs = OPTION_LAYER,
                       .help = "the model's settings, by default the config.json beside it"},
    [OPTION_X] = {OPTION("--x", "X", VALUE_NUMBERS), .help = "one vector, or several"},
    [OPTION_X_FORMAT] = {OPTION("--x-format", "F", VALUE_FORMAT), .choices = vector_format,
                         .help = "what the values of X are, by default f32 for text and its own "
                                 "type for .npy"},
    [OPTION_TRANSPOSE] = {FLAG("--transpose"),
                          .help = "multiply by the transpose, so X has a value for each row"},
    [OPTION_EXACT] = {FLAG("--exact"),
                      .help = "do not round vectors to 8 bits for 4- to 8-bit weights"},
    [OPTION_TO] = {OPTION("--to", "F", VALUE_FORMAT), .choices = writable_format,
                   .help = "the new format"},
    [OPTION_SCALING] = {OPTION("--scaling", "S", VALUE_CHOICE), .needs = OPTION_TO,
                        .choices = scaling,
                        .help = "what shares a scale in a new integer or FP8 table"},
    [OPTION_BLOCK] = {OPTION("--block", "N", VALUE_INTEGER), POSITIVE, .needs = OPTION_TO,
                      .help = "the columns that share a scale, by default 32; implies --scaling "
                              "block"},
    [OPTION_PACK] = {OPTION("--pack", "FOR", VALUE_CHOICE), .choices = file_layout,
                     .help =
                         "put each row beside its scale and inside as few sectors as can hold it"},
    [OPTION_PACK_LOOKUP] =
        {OPTION("--pack", "FOR", VALUE_CHOICE), .choices = memory_layout,
         .help =
             "first copy the table to huge pages, each row on as few cache lines as can hold it"},
    [OPTION_SIZES] =
        {OPTION("--sizes", "LIST", VALUE_TEXT),
         .help =
             "the sizes to try, such as 64M,256M,1G; by default they double until every row fits"},
    [OPTION_CACHE_ROWS] = {OPTION("--rows", "LIST", VALUE_NUMBERS), .excludes = {OPTION_SIZES},
                           .help = "the same, counted in rows"},
    [OPTION_ROW_BYTES] =
        {OPTION("--row-bytes", "SIZE", VALUE_SIZE),
         .help = "the size of a row with its scales, which a trace records and ids do not"},
    [OPTION_BATCH] = {OPTION("--batch", "N", VALUE_INTEGER), POSITIVE,
                      .help = "the most lookups that are made together; by default 1 for ids, and "
                              "for a trace each call, up to 4096"},
    [OPTION_PRELOAD_FROM] = {OPTION("--preload", "EARLIER", VALUE_NUMBERS),
                             .help =
                                 "the trace or ids to preload from; by default the same lookups"},
    [OPTION_PLOT] = {OPTION("--plot", "OUT.svg", VALUE_PATH), .help = "also draw the curves there"},
    [OPTION_HTML] = {OPTION("--html", "OUT", VALUE_PATH), .excludes = {OPTION_JSON},
                     .help = "write one page with heat maps, tables and charts there"},
    [OPTION_SAMPLES] = {FLAG("--samples"),
                        .excludes = {OPTION_JSON, OPTION_HTML, OPTION_PLAN_FOR, OPTION_FAST_NS,
                                     OPTION_SLOW_NS},
                        .help = "print every sample as CSV"},
    [OPTION_PLAN_FOR] = {OPTION("--fast", "SIZE", VALUE_SIZE),
                         .help = "also predict for this much fast memory, such as 4G, and say "
                                 "what to keep in it"},
    [OPTION_FAST_NS] = {OPTION("--fast-ns", "NS", VALUE_POSITIVE),
                        .help = "the latency of fast memory, by default 100"},
    [OPTION_SLOW_NS] = {OPTION("--slow-ns", "NS", VALUE_POSITIVE),
                        .help = "the latency of slow memory, by default 250"},
    [OPTION_HEADER] = {OPERAND("HEADER", VALUE_PATH)},
    [OPTION_STRUCT] = {OPTION("--struct", "NAME", VALUE_TEXT),
                       .help = "the record: a struct's tag, or a typedef"},
    [OPTION_LAYOUT] = {OPTION("--layout", "TEXT", VALUE_TEXT),
                       .help = "the rules, such as 'pos, vel aosoa=8; mass as=f16; * aos'"},
    [OPTION_RECORDS] = {OPTION("--count", "N", VALUE_INTEGER), .most = INT64_MAX,
                        .help = "the number of records, the same as --extents N"},
    [OPTION_EXTENTS] = {OPTION("--extents", "LIST", VALUE_TEXT), .excludes = {OPTION_RECORDS},
                        .help = "the length of each axis, such as 64,64; in a generated header n "
                                "leaves one to run time, and none makes a single record"},
    [OPTION_ORDER] = {OPTION("--order", "ORDER", VALUE_CHOICE), .choices = index_order,
                      .help = "how the axes are stored, by default row"},
    [OPTION_INDEX_TYPE] = {OPTION("--index", "TYPE", VALUE_TEXT),
                           .help = "the integer type of indices, such as int; by default size_t"},
    [OPTION_INCLUDE_DIR] = {OPTION("--include-dir", "DIR", VALUE_PATH), .letter = "-I",
                            .repeats = true, .help = "also look there for what HEADER includes"},
    [OPTION_DEFINE] = {OPTION("--define", "M[=V]", VALUE_TEXT), .letter = "-D", .repeats = true,
                       .help = "define a macro while reading HEADER"},
    [OPTION_EACH_OFFSET] = {FLAG("--offsets"),
                            .help = "also give each record's offset in its blob"},
    [OPTION_VIEW_NAME] = {OPTION("--name", "VIEW", VALUE_TEXT),
                          .help = "the view's type, which begins every generated name; by default "
                                  "the struct's name and _view"},
    [OPTION_NEW_HEADER] = {OPTION("--output", "OUT.h", VALUE_PATH), .letter = "-o",
                           .help = "the header to write, instead of printing it"},
    [OPTION_DEPFILE] = {OPTION("--depfile", "OUT.d", VALUE_PATH), .needs = OPTION_NEW_HEADER,
                        .help = "list the files that were read there, for make and ninja"},
    [OPTION_PICTURE] = {OPTION("--output", "OUT.svg", VALUE_PATH), .letter = "-o",
                        .help = "the picture to write, instead of printing it"},
    [OPTION_CANDIDATE] =
        {OPTION("--layout", "TEXT", VALUE_TEXT), .repeats = true,
         .help = "a candidate of your own; the first is the one to beat, by default '* aos'"},
    [OPTION_ONLY_GIVEN] = {FLAG("--only"), .needs = OPTION_CANDIDATE,
                           .help = "try no other candidates"},
    [OPTION_COUNTS] = {OPTION("--counts", "TRACE", VALUE_PATH),
                       .help =
                           "take the hot fields from this trace, instead of from a counted run"},
    [OPTION_RUN] = {OPTION("--run", "LINE", VALUE_TEXT),
                    .help = "the shell line that runs the benchmark, with {} for the program"},
    [OPTION_METRIC] = {OPTION("--metric", "TEXT", VALUE_TEXT),
                       .help = "compare the number that the benchmark prints after TEXT, of which "
                               "less is better, instead of the time of its whole run"},
    [OPTION_ROUNDS] = {OPTION("--rounds", "N", VALUE_INTEGER), .least = 5, .most = 1000,
                       .help = "the runs of each candidate, by default 9"},
    [OPTION_TIMEOUT] = {OPTION("--timeout", "SECONDS", VALUE_POSITIVE),
                        .help = "the limit on a run, by default 5 more than 20 times the first"},
    [OPTION_DPU_SOURCE] = {OPERAND("SOURCE...", VALUE_PATH), .repeats = true},
    [OPTION_DPU_PROGRAM] = {OPERAND("PROGRAM", VALUE_PATH)},
    [OPTION_DPU_PROGRAM_OR_SOURCE] = {OPERAND("PROGRAM|SOURCE...", VALUE_PATH), .repeats = true},
    [OPTION_DPU_OUTPUT] = {OPTION("--output", "OUT", VALUE_PATH), .letter = "-o",
                           .help = "the file to write"},
    [OPTION_DPU_DEFINE] = {OPTION("--define", "NAME[=N]", VALUE_TEXT), .letter = "-D",
                           .repeats = true,
                           .help = "define a constant for the sources, by default as 1"},
    [OPTION_DPU_TASKLETS] = {OPTION("--tasklets", "N", VALUE_INTEGER), .least = 1,
                             .most = MBD_DPU_MAX_THREADS,
                             .help =
                                 "define NR_TASKLETS, the threads that the program should boot"},
    [OPTION_DPU_CHIP] = {OPTION("--chip", "CHIP", VALUE_CHOICE), .choices = dpu_chip,
                         .help = "the chip to assemble for, by default v1B"},
    [OPTION_DPU_LISTING] = {FLAG("--listing"),
                            .help = "also give each instruction's index and bits"},
    [OPTION_DPU_SET] =
        {OPTION("--set", "PLACE=VALUES", VALUE_TEXT), .repeats = true,
         .help = "give every DPU these values: a .npy file, a text file or the numbers themselves"},
    [OPTION_DPU_SCATTER] = {OPTION("--scatter", "PLACE=VALUES", VALUE_TEXT), .repeats = true,
                            .help = "give each DPU an equal part of these values"},
    [OPTION_DPU_GET] =
        {OPTION("--get", "PLACE[=OUT]", VALUE_TEXT), .repeats = true,
         .help = "afterwards print the values there, a DPU to a line, or save them as .npy"},
    [OPTION_DPU_COPIES] = {OPTION("--dpus", "N", VALUE_INTEGER), .least = 1,
                           .most = MBD_DPU_MAX_DPUS,
                           .help = "the DPUs that run the program, by default 1"},
    [OPTION_DPU_HAZARD] = {OPTION("--hazard-rule", "RULE", VALUE_CHOICE), .choices = hazard_rule,
                           .help = "what a clash of register banks costs, by default H0 (nothing)"},
    [OPTION_DPU_CYCLE_LIMIT] = {OPTION("--cycle-limit", "N", VALUE_INTEGER), POSITIVE,
                                .help = "fail if a DPU is still running then, by default 1e10"},
    [OPTION_DPU_PEDANTIC] = {FLAG("--pedantic"),
                             .help = "also fault on what the hardware hides or leaves unspecified"},
    [OPTION_DPU_PROFILE] = {FLAG("--profile"), .help = "also list the modelled cycles by label"},
    [OPTION_DPU_STATS] = {OPTION("--stats", "FILE.json", VALUE_PATH),
                          .help = "write the modelled cycles, times and profile there"},
    [OPTION_OUTPUT] = {OPTION("--output", "OUT", VALUE_PATH), .letter = "-o",
                       .help = "the .npy, .safetensors or .gguf file to write"},
    [OPTION_MEMORY] = {OPTION("--memory", "SIZE", VALUE_SIZE),
                       .help = "leave the table on disk, and read it in at most this much RAM, "
                               "such as 512M or 2G"},
    [OPTION_NO_HOT_TIER] = {FLAG("--no-hot-tier"), .needs = OPTION_MEMORY,
                            .excludes = {OPTION_PRELOAD},
                            .help = "keep no rows in RAM from one batch to the next"},
    [OPTION_PRELOAD] = {OPTION("--preload", "EARLIER", VALUE_NUMBERS), .needs = OPTION_MEMORY,
                        .help = "first load the rows that a trace, or a list of ids, uses most"},
    [OPTION_TRACED] = {OPTION("--traced", "NAME", VALUE_TEXT),
                       .help = "the table to take from a trace that has several"},
    [OPTION_TRACE] = {OPTION("--trace", "TRACE", VALUE_PATH),
                      .help = "record the rows that are looked up there"},
    [OPTION_PROFILE_OUTPUT] = {OPTION("--output", "TRACE", VALUE_PATH), .letter = "-o",
                               .help = "the trace to write, by default " DEFAULT_TRACE},
    [OPTION_PID] = {OPTION("--pid", "PID", VALUE_INTEGER), .letter = "-p", .least = 1,
                    .most = INT32_MAX, .excludes = {OPTION_ALLOCATIONS},
                    .help = "attach to a running process, until it ends or Ctrl-C"},
    [OPTION_SAMPLER] = {OPTION("--sampler", "S", VALUE_CHOICE), .choices = sampler,
                        .help = "where samples come from, by default the first that works"},
    [OPTION_RATE] = {OPTION("--rate", "HZ", VALUE_INTEGER), .least = 1, .most = MBD_MAX_SAMPLE_RATE,
                     .help = "for timer and ptrace: samples a second of each thread's CPU time, by "
                             "default 1000, or 500 for tier"},
    [OPTION_PERIOD] = {OPTION("--period", "N", VALUE_INTEGER), POSITIVE,
                       .help = "for spe, pebs and ibs: the operations from one sample to the next"},
    [OPTION_SECONDS] = {OPTION("--seconds", "SECONDS", VALUE_POSITIVE),
                        .help = "stop sampling after so long; the program goes on"},
    [OPTION_ALLOCATIONS] = {FLAG("--allocations"),
                            .help = "name allocations of 64 KiB and more by the call that made "
                                    "them, through a preloaded library"},
    [OPTION_QUIET] = {FLAG("--quiet"), .letter = "-q", .help = "print nothing but errors"},
    [OPTION_FAST] =
        {OPTION("--fast", "SIZE", VALUE_SIZE),
         .help =
             "the fast memory that the program and its children may keep, such as 4G; required"},
    [OPTION_SLOW] = {OPTION("--slow", "KIND", VALUE_CHOICE), .choices = destination,
                     .help = "where the rest goes, by default the first that this machine has"},
    [OPTION_NODE] = {OPTION("--node", "N", VALUE_INTEGER), .repeats = true, .most = INT32_MAX,
                     .help = "a slow NUMA node, by default those with no CPU"},
    [OPTION_DRY_RUN] = {FLAG("--dry-run"), .letter = "-n",
                        .help = "only say what would move; it needs no slow tier"},
    [OPTION_MAX_SLOWDOWN] =
        {OPTION("--max-slowdown", "PERCENT", VALUE_REAL),
         .help = "stand down rather than cost the program more than this, by default 2"},
    [OPTION_STRICT] = {FLAG("--strict"), .excludes = {OPTION_MAX_SLOWDOWN},
                       .help = "meet --fast whatever it costs the program"},
    [OPTION_MOVE_RATE] = {OPTION("--move-rate", "SIZE", VALUE_SIZE),
                          .help = "the most to move in a second, by default 256M"},
    [OPTION_TIER_LATENCY] =
        {OPTION("--slow-ns", "NS", VALUE_POSITIVE),
         .help = "that of a slow node, by default 250, or the time to fault 4 KiB back in, 4000; "
                 "without either option, a node's two come from the firmware"},
    [OPTION_INTERVAL] = {OPTION("--interval", "SECONDS", VALUE_REAL),
                         .help = "the time from one decision to the next, by default 1"},
    [OPTION_TIER_BLOCK] = {OPTION("--block", "SIZE", VALUE_SIZE),
                           .help = "what moves as one, by default a huge page"},
    [OPTION_STATUS] = {OPTION("--status", "FILE", VALUE_PATH),
                       .help = "add a line there after each decision"},
    [OPTION_STATUS_JSON] = {FLAG("--json"), .needs = OPTION_STATUS,
                            .help = "write those lines as JSON"},
    [OPTION_TIER_STATS] = {OPTION("--stats", "FILE.json", VALUE_PATH),
                           .help = "at the end, write what moved and what lies where"},
    [OPTION_DEVICE] = {OPTION("--device", "D", VALUE_TEXT),
                       .help = "where to compute: cpu, or a device that `membound info` lists, "
                               "such as cuda, cuda:1, dpu-model, or mpi under mpirun"},
    [OPTION_WHOLE_ROWS] = {FLAG("--whole-rows"), .needs = OPTION_DEVICE,
                           .help = "for mpi: fetch rows and never partial sums, so that the result "
                                   "has the bits that one process gives"},
    [OPTION_RESIDENCE] = {OPTION("--residence", "R", VALUE_TEXT), .needs = OPTION_DEVICE,
                          .help = "where the rows lie; for cuda: device, pinned (a copy in host "
                                  "memory) or registered (in place); for DPUs: device, or host "
                                  "to send the matrix with each call"},
    [OPTION_DPUS] = {OPTION("--dpus", "N", VALUE_INTEGER), .least = 1, .most = MBD_DPU_MAX_DPUS,
                     .needs = OPTION_DEVICE,
                     .help = "the DPUs to split the rows over, by default whole ranks of 64"},
    [OPTION_KERNEL] = {OPTION("--kernel", "K", VALUE_CHOICE), .choices = dpu_kernel,
                       .needs = OPTION_DEVICE,
                       .help = "for DPUs: the fastest kernel for the shape, or one from the paper"},
    [OPTION_HAZARD_RULE] =
        {OPTION("--hazard-rule", "RULE", VALUE_CHOICE), .choices = hazard_rule,
         .needs = OPTION_DEVICE,
         .help = "for dpu-model: what a clash of register banks costs, by default H0"},
    [OPTION_HOT_SIZE] =
        {OPTION("--hot-size", "SIZE", VALUE_SIZE), .needs = OPTION_HOT_FROM,
         .help = "the memory for copies of hot rows: on the GPU, or with --pack in RAM"},
    [OPTION_HOT_FROM] = {OPTION("--hot-from", "EARLIER", VALUE_NUMBERS),
                         .help = "the trace or ids whose most used rows get those copies"},
    [OPTION_THREADS] = {OPTION("--threads", "N", VALUE_INTEGER), .least = 1,
                        .most = MBD_MAX_THREADS, .help = "the most threads to use"},
    [OPTION_STATS] = {OPTION("--stats", "FILE.json", VALUE_PATH),
                      .help = "write the time, bytes moved, threads and instruction set there"},
    [OPTION_JSON] = {FLAG("--json"), .help = "print JSON"},
    [OPTION_HELP] = {FLAG("--help"), .letter = "-h", .help = "show this help"},
};
