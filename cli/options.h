/* Every option and operand that a command may take. */
#ifndef CLI_OPTIONS_H
#define CLI_OPTIONS_H

#include <membound/format.h>

#define DEFAULT_TRACE "membound.trace"

typedef enum option_id {
    OPTION_END = 0, /* ends a list of options */
    OPTION_FILE,
    OPTION_SUITE,
    OPTION_TOPIC,
    OPTION_LOOKUPS,
    OPTION_CAPTURE,
    OPTION_COMMAND,
    OPTION_TENSOR,
    OPTION_FORMAT,
    OPTION_WIDTH,
    OPTION_SCALE,
    OPTION_SCALE_BLOCK,
    OPTION_IDS,
    OPTION_DTYPE,
    OPTION_OFFSETS,
    OPTION_INCLUDE_LAST_OFFSET,
    OPTION_MODE,
    OPTION_WEIGHTS,
    OPTION_PADDING_ID,
    OPTION_HIDDEN,
    OPTION_GATE,
    OPTION_BIAS,
    OPTION_LAYER,
    OPTION_TOKENS,
    OPTION_MASK,
    OPTION_HISTORY,
    OPTION_PAST,
    OPTION_SAVE_HISTORY,
    OPTION_SAVE_PAST,
    OPTION_HASH_ONLY,
    OPTION_TOKEN_MAP,
    OPTION_CONFIG,
    OPTION_X,
    OPTION_X_FORMAT,
    OPTION_TRANSPOSE,
    OPTION_EXACT,
    OPTION_TO,
    OPTION_SCALING,
    OPTION_BLOCK,
    OPTION_PACK,
    OPTION_PACK_LOOKUP,
    OPTION_SIZES,
    OPTION_CACHE_ROWS,
    OPTION_ROW_BYTES,
    OPTION_BATCH,
    OPTION_PRELOAD_FROM,
    OPTION_PLOT,
    OPTION_HTML,
    OPTION_SAMPLES,
    OPTION_PLAN_FOR,
    OPTION_FAST_NS,
    OPTION_SLOW_NS,
    OPTION_HEADER,
    OPTION_STRUCT,
    OPTION_LAYOUT,
    OPTION_RECORDS,
    OPTION_EXTENTS,
    OPTION_ORDER,
    OPTION_INDEX_TYPE,
    OPTION_INCLUDE_DIR,
    OPTION_DEFINE,
    OPTION_EACH_OFFSET,
    OPTION_VIEW_NAME,
    OPTION_NEW_HEADER,
    OPTION_DEPFILE,
    OPTION_PICTURE,
    OPTION_CANDIDATE,
    OPTION_ONLY_GIVEN,
    OPTION_COUNTS,
    OPTION_RUN,
    OPTION_METRIC,
    OPTION_ROUNDS,
    OPTION_TIMEOUT,
    OPTION_DPU_SOURCE,
    OPTION_DPU_PROGRAM,
    OPTION_DPU_PROGRAM_OR_SOURCE,
    OPTION_DPU_OUTPUT,
    OPTION_DPU_DEFINE,
    OPTION_DPU_TASKLETS,
    OPTION_DPU_CHIP,
    OPTION_DPU_LISTING,
    OPTION_DPU_SET,
    OPTION_DPU_SCATTER,
    OPTION_DPU_GET,
    OPTION_DPU_COPIES,
    OPTION_DPU_HAZARD,
    OPTION_DPU_CYCLE_LIMIT,
    OPTION_DPU_PEDANTIC,
    OPTION_DPU_PROFILE,
    OPTION_DPU_STATS,
    OPTION_OUTPUT,
    OPTION_MEMORY,
    OPTION_NO_HOT_TIER,
    OPTION_PRELOAD,
    OPTION_TRACED,
    OPTION_TRACE,
    OPTION_PROFILE_OUTPUT,
    OPTION_PID,
    OPTION_SAMPLER,
    OPTION_RATE,
    OPTION_PERIOD,
    OPTION_SECONDS,
    OPTION_ALLOCATIONS,
    OPTION_QUIET,
    OPTION_FAST,
    OPTION_SLOW,
    OPTION_NODE,
    OPTION_DRY_RUN,
    OPTION_MAX_SLOWDOWN,
    OPTION_STRICT,
    OPTION_MOVE_RATE,
    OPTION_TIER_LATENCY,
    OPTION_INTERVAL,
    OPTION_TIER_BLOCK,
    OPTION_STATUS,
    OPTION_STATUS_JSON,
    OPTION_TIER_STATS,
    OPTION_DEVICE,
    OPTION_RESIDENCE,
    OPTION_WHOLE_ROWS,
    OPTION_DPUS,
    OPTION_KERNEL,
    OPTION_HAZARD_RULE,
    OPTION_HOT_SIZE,
    OPTION_HOT_FROM,
    OPTION_THREADS,
    OPTION_STATS,
    OPTION_JSON,
    OPTION_HELP,
    OPTION_COUNT
} option_id;

typedef enum value_kind {
    VALUE_NONE,
    VALUE_TEXT,
    VALUE_PATH,
    VALUE_NUMBERS, /* a file of numbers, "-", or the numbers themselves */
    VALUE_INTEGER,
    VALUE_REAL,
    VALUE_POSITIVE, /* a real number above 0 */
    VALUE_SIZE,     /* parsed to bytes */
    VALUE_TILE,     /* ROWSxCOLUMNS */
    VALUE_CHOICE,   /* parsed to its place among the choices */
    VALUE_FORMAT,   /* parsed to an mbd_format, which must be among the choices */
    VALUE_COMMAND,  /* a program and its arguments: all the words that are left */
} value_kind;

/* Lists the values that an option accepts: NULL when `index` is past the last. */
typedef const char *choice_list(size_t index);

typedef struct option_spec {
    const char *name; /* with its dashes; NULL for an operand */
    const char *letter;
    const char *placeholder;
    value_kind kind;
    option_id needs;       /* another option, without which this one means nothing */
    option_id excludes[8]; /* others, which are refused beside it */
    bool repeats;          /* may be given more than once */
    choice_list *choices;
    int64_t least, most; /* for VALUE_INTEGER and VALUE_TILE */
    const char *help;
} option_spec;

extern const option_spec option_specs[OPTION_COUNT];

#endif
