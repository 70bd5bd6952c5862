#include "commands.h"

#include "report.h"

#include <bench.h>
#include <string.h>

const char program_summary[] =
    "run, profile and place memory-bound work at the speed limit of memory";

const char files_help[] =
    "FILE is a .safetensors, .gguf or .npy file, a shard index or a model folder. It is read in "
    "place and never changed. A tensor's first axis is its rows.";

const char numbers_help[] =
    "Ids and vectors come from a .npy file, a text file, standard input (-) or the argument "
    "itself (0,1,2). Text has a bag or a vector to a line, or brackets as Python, NumPy and JSON "
    "print them. Commas, spaces, tabs or semicolons separate values, and # starts a comment. "
    "Without -o, results print as text, a row to a line.";

const char exit_status_help[] = "The exit status is 0 for success, 1 for an error and 2 for wrong "
                                "usage. A run that fails leaves no partial file.";

#define TABLE_OPTIONS OPTION_TENSOR, OPTION_FORMAT, OPTION_WIDTH, OPTION_SCALE, OPTION_SCALE_BLOCK
#define DEVICE_OPTIONS OPTION_DEVICE, OPTION_RESIDENCE
#define COMMON_OPTIONS TABLE_OPTIONS, OPTION_MEMORY, OPTION_THREADS, OPTION_STATS, OPTION_HELP
#define LOOKUP_OPTIONS                                                                             \
    TABLE_OPTIONS, OPTION_MEMORY, OPTION_NO_HOT_TIER, OPTION_PRELOAD, OPTION_TRACED, OPTION_TRACE, \
        DEVICE_OPTIONS, OPTION_PACK_LOOKUP, OPTION_HOT_SIZE, OPTION_HOT_FROM, OPTION_THREADS,      \
        OPTION_STATS, OPTION_HELP

#define HEADER_OPTIONS \
    OPTION_RECORDS, OPTION_EXTENTS, OPTION_ORDER, OPTION_INCLUDE_DIR, OPTION_DEFINE

const command_spec command_specs[] = {
    {
        .name = "info",
        .run = run_info,
        .summary = "list the tensors in a file, or describe this machine",
        .description = "Lists the tensors and metadata in FILE. With --tensor, shows that tensor "
                       "as the other commands see it. Without FILE, describes this machine and "
                       "this build.",
        .options = {OPTION_FILE, OPTION_JSON, TABLE_OPTIONS, OPTION_HELP},
        .examples = {{"What a model holds", "membound info model.safetensors"},
                     {"One table, for a script", "membound info model.safetensors --tensor "
                                                 "embed.weight --json"},
                     {"This machine", "membound info"}},
    },
    {
        .name = "gather",
        .run = run_gather,
        .summary = "look up rows by id",
        .description = "Decodes the row for each id. The result has the shape of the ids, followed "
                       "by the shape of a row.",
        .options = {OPTION_FILE, OPTION_IDS, OPTION_DTYPE, OPTION_OUTPUT, LOOKUP_OPTIONS},
        .required = 2,
        .examples = {{"Print three rows",
                      "membound gather model.safetensors --tensor embed.weight --ids 0,1,3"},
                     {"Save many, as f16",
                      "membound gather table.npy --ids ids.npy --dtype f16 -o rows.npy"},
                     {"From disk in 64 MiB of RAM, with a record of the rows",
                      "membound gather table.npy --ids ids.npy --memory 64M --trace run.trace"}},
    },
    {
        .name = "bag",
        .run = run_bag,
        .summary = "sum, average or take the maximum of bags of rows",
        .description = "Reduces each bag of rows to one row. A bag is a line of text, a row of a "
                       ".npy array, or a stretch of ids that --offsets marks. An empty bag is "
                       "written [] and gives zeros; blank lines are skipped.",
        .options = {OPTION_FILE, OPTION_IDS, OPTION_OFFSETS, OPTION_INCLUDE_LAST_OFFSET,
                    OPTION_MODE, OPTION_WEIGHTS, OPTION_PADDING_ID, OPTION_WHOLE_ROWS,
                    OPTION_OUTPUT, LOOKUP_OPTIONS},
        .required = 2,
        .examples = {{"Average a bag to a line",
                      "membound bag table.npy --ids bags.txt --mode mean"},
                     {"Three bags, one of them empty",
                      "membound bag table.npy --ids '[[0, 1], [], [3]]'"},
                     {"The same bags, as PyTorch gives them",
                      "membound bag table.npy --ids 0,1,3 --offsets 0,2,2 -o sums.npy"}},
    },
    {
        .name = "engram",
        .run = run_engram,
        .summary = "run a model's Engram layer, or add a gated mean of rows",
        .description =
            "With --layer, --tokens and --hidden, runs a checkpoint's whole layer: hash, "
            "lookup, projection, gate, convolution and residual. With --ids, --hidden "
            "and --gate, runs the fused kernel on one table: the ids are [batch, "
            "heads], and each position gives hidden + sigmoid(dot(hidden, gate) + "
            "bias) * mean(rows).",
        .options = {OPTION_FILE, OPTION_LAYER, OPTION_TOKENS, OPTION_HIDDEN, OPTION_MASK,
                    OPTION_HISTORY, OPTION_PAST, OPTION_SAVE_HISTORY, OPTION_SAVE_PAST,
                    OPTION_HASH_ONLY, OPTION_TOKEN_MAP, OPTION_CONFIG, OPTION_EXACT, OPTION_IDS,
                    OPTION_GATE, OPTION_BIAS, OPTION_WHOLE_ROWS, OPTION_OUTPUT, LOOKUP_OPTIONS},
        .required = 1,
        .examples = {{"A model's layer",
                      "membound engram model --layer 1 --tokens 5,9 --hidden h.npy -o out.npy"},
                     {"The rows that it reads",
                      "membound engram model --layer 1 --tokens 5,9 --rows"},
                     {"The fused kernel", "membound engram table.npy --ids ids.npy --hidden "
                                          "h.npy --gate g.npy -o out.npy"}},
    },
    {
        .name = "gemv",
        .run = run_gemv,
        .summary = "multiply a matrix by a few vectors",
        .description = "Gives the dot product of every row with each vector. An unscaled integer "
                       "table times integers is exact. A 4- to 8-bit table times floats rounds "
                       "them to 8 bits in blocks of 32, unless --exact is given.",
        .options = {OPTION_FILE, OPTION_X, OPTION_X_FORMAT, OPTION_TRANSPOSE, OPTION_EXACT,
                    OPTION_OUTPUT, DEVICE_OPTIONS, OPTION_DPUS, OPTION_KERNEL, OPTION_HAZARD_RULE,
                    COMMON_OPTIONS},
        .required = 2,
        .examples = {{"Score every row",
                      "membound gemv model.safetensors --tensor embed.weight --x x.npy -o y.npy"},
                     {"Exact integer products", "membound gemv int8.npy --x x.txt --x-format i8"}},
    },
    {
        .name = "convert",
        .run = run_convert,
        .summary = "write a tensor or a whole model in another format",
        .description = "Writes a copy in the container that OUT's ending names, and in the format "
                       "--to if that is given. Without --tensor, every tensor and the metadata are "
                       "kept, and tensors that do not suit the format are copied as they are. A "
                       "value that the format cannot hold is an error.",
        .options = {OPTION_FILE, OPTION_OUTPUT, OPTION_TO, OPTION_SCALING, OPTION_BLOCK,
                    OPTION_PACK, COMMON_OPTIONS},
        .required = 2,
        .examples = {{"A whole model", "membound convert model.safetensors --to q4_0 -o q4.gguf"},
                     {"One table, with a scale for each 16 values",
                      "membound convert table.npy --to i8 --block 16 -o i8.safetensors"},
                     {"The same values, laid out for lookups from disk",
                      "membound convert table.npy --pack disk -o disk.safetensors"}},
    },
    {
        .name = "cache",
        .run = run_cache,
        .summary = "predict the hit rate against the size of a cache",
        .description = "Replays a trace, or a list of ids, through the hot tier's policy at each "
                       "size: cold, and after preloading. Beside those it shows the best fixed "
                       "choice of rows. No table is read.",
        .options = {OPTION_LOOKUPS, OPTION_SIZES, OPTION_CACHE_ROWS, OPTION_ROW_BYTES, OPTION_BATCH,
                    OPTION_PADDING_ID, OPTION_PRELOAD_FROM, OPTION_TRACED, OPTION_PLOT, OPTION_JSON,
                    OPTION_THREADS, OPTION_HELP},
        .required = 1,
        .examples = {{"A table and a plot", "membound cache ids.npy --plot hits.svg"},
                     {"Three sizes, for a script",
                      "membound cache ids.npy --row-bytes 256 --sizes 1M,8M,64M --json"}},
    },
    {
        .name = "profile",
        .run = run_profile,
        .summary = "sample where a program's memory time goes",
        .description = "Runs a program, or attaches to one, and records which data its threads and "
                       "children wait for. "
                       "It needs no recompiling and no privilege, and works in a virtual machine. "
                       "The program's streams, signals and exit status pass through.",
        .options = {OPTION_COMMAND, OPTION_PROFILE_OUTPUT, OPTION_PID, OPTION_ALLOCATIONS,
                    OPTION_SECONDS, OPTION_SAMPLER, OPTION_RATE, OPTION_PERIOD, OPTION_QUIET,
                    OPTION_HELP},
        .examples = {{"A whole run", "membound profile -- ./app input.txt"},
                     {"With the names of its allocations",
                      "membound profile --allocations -o app.trace -- ./app"},
                     {"Half a minute of a server", "membound profile --pid 4321 --seconds 30"}},
    },
    {
        .name = "report",
        .run = run_report,
        .summary = "show which data costs the time, and what could move",
        .description = "Analyses a trace, or a perf.data file with data addresses: which data "
                       "costs the most, which code touches it, when it lies idle, and whether "
                       "slower memory would pay. TRACE is " DEFAULT_TRACE " by default, and - is "
                       "standard input.",
        .options = {OPTION_CAPTURE, OPTION_JSON, OPTION_HTML, OPTION_SAMPLES, OPTION_PLAN_FOR,
                    OPTION_FAST_NS, OPTION_SLOW_NS, OPTION_HELP},
        .examples = {{"A summary", "membound report run.trace"},
                     {"Heat maps, for a browser", "membound report run.trace --html run.html"},
                     {"With a slower tier", "membound report run.trace --fast 4G --slow-ns 400"}},
    },
    {
        .name = "tier",
        .run = run_tier,
        .summary = "keep a program's costly data in fast memory, and move the rest out",
        .description = "Runs a program, or attaches to one, and once a second moves its cheapest "
                       "data to a slow tier: "
                       "a NUMA or CXL node, swap, or the file that it maps. It stands down, and "
                       "says why, where that would not pay. "
                       "It changes no setting, and the program's streams, signals and exit status "
                       "pass through.",
        .options = {OPTION_COMMAND,    OPTION_FAST,    OPTION_PID,          OPTION_DRY_RUN,
                    OPTION_SLOW,       OPTION_NODE,    OPTION_MAX_SLOWDOWN, OPTION_STRICT,
                    OPTION_MOVE_RATE,  OPTION_FAST_NS, OPTION_TIER_LATENCY, OPTION_INTERVAL,
                    OPTION_TIER_BLOCK, OPTION_STATUS,  OPTION_STATUS_JSON,  OPTION_TIER_STATS,
                    OPTION_SECONDS,    OPTION_SAMPLER, OPTION_RATE,         OPTION_PERIOD,
                    OPTION_QUIET,      OPTION_HELP},
        .examples = {{"Advice, on any machine",
                      "membound tier --fast 4G --dry-run -- ./app input.txt"},
                     {"A whole run", "membound tier --fast 4G -- ./app input.txt"},
                     {"A server, with the other socket as slow memory",
                      "membound tier --fast 32G --node 1 --pid 4321"}},
    },
    {
        .name = "layout plan",
        .run = run_layout_plan,
        .summary = "show where a layout puts each field of a struct",
        .description =
            "Reads a struct from a C header, and lists the blobs that the layout needs and the "
            "place of each field. Without --count or --extents it plans one record.",
        .options = {OPTION_HEADER, OPTION_STRUCT, OPTION_LAYOUT, HEADER_OPTIONS, OPTION_EACH_OFFSET,
                    OPTION_JSON, OPTION_HELP},
        .required = 3,
        .examples = {{"A table",
                      "membound layout plan body.h --struct body --layout '* soa' --count 1000"},
                     {"Every offset, for a script",
                      "membound layout plan body.h --struct body --layout '* aosoa=4' --count 8 "
                      "--offsets --json"}},
    },
    {
        .name = "layout gen",
        .run = run_layout_gen,
        .summary = "write a C header of accessors and loops for a layout",
        .description =
            "Writes a header for C, C++ and CUDA, with a view type, an accessor for each member, "
            "vector loads and stores, and loops that follow the layout. Without --count or "
            "--extents the view has one axis, whose length is chosen at run time.",
        .options = {OPTION_HEADER, OPTION_STRUCT, OPTION_LAYOUT, OPTION_VIEW_NAME,
                    OPTION_NEW_HEADER, HEADER_OPTIONS, OPTION_INDEX_TYPE, OPTION_DEPFILE,
                    OPTION_HELP},
        .required = 3,
        .examples = {{"Blocks of eight",
                      "membound layout gen body.h --struct body --layout '* aosoa=8' -o view.h"},
                     {"A tile that fits the stack",
                      "membound layout gen body.h --struct body --layout '* soa' --name tile "
                      "--extents 16,16 --index int -o tile.h"}},
    },
    {
        .name = "layout draw",
        .run = run_layout_draw,
        .summary = "draw a layout as SVG",
        .description = "Draws each blob, a cache line to a row, with a colour for each field. "
                       "Without --count or --extents it draws a few records.",
        .options = {OPTION_HEADER, OPTION_STRUCT, OPTION_LAYOUT, OPTION_PICTURE, HEADER_OPTIONS,
                    OPTION_HELP},
        .required = 3,
        .examples =
            {{"A split",
              "membound layout draw body.h --struct body --layout 'pos soa; * aos' -o a.svg"}},
    },
    {
        .name = "layout tune",
        .run = run_layout_tune,
        .summary = "find the layout under which your benchmark runs fastest",
        .description =
            "Builds your benchmark under each candidate layout, times the programs in turn, and "
            "prints the best line. Candidates include hot/cold splits from a counted run. CMD "
            "compiles the benchmark, which includes VIEW.h; it is given -o and a temporary path, "
            "unless it has {} for that path. A run that exits with an error fails its candidate.",
        .options = {OPTION_HEADER, OPTION_COMMAND, OPTION_STRUCT, OPTION_VIEW_NAME,
                    OPTION_CANDIDATE, OPTION_ONLY_GIVEN, OPTION_COUNTS, OPTION_RUN, OPTION_METRIC,
                    OPTION_ROUNDS, OPTION_TIMEOUT, HEADER_OPTIONS, OPTION_INDEX_TYPE, OPTION_JSON,
                    OPTION_HELP},
        .required = 3,
        .examples = {{"The usual candidates",
                      "membound layout tune body.h --struct body -- cc -O3 -march=native bench.c"},
                     {"With arguments, and a time that it prints",
                      "membound layout tune body.h --struct body --run '{} 4096' --metric seconds: "
                      "-- cc -O3 bench.c -lm"}},
    },
    {
        .name = "dpu asm",
        .run = run_dpu_asm,
        .summary = "assemble a program for UPMEM's DPUs",
        .description =
            "Assembles and links sources in the syntax of UPMEM's SDK, and writes a DPU ELF file.",
        .options = {OPTION_DPU_SOURCE, OPTION_DPU_OUTPUT, OPTION_DPU_DEFINE, OPTION_DPU_TASKLETS,
                    OPTION_DPU_CHIP, OPTION_HELP},
        .required = 2,
        .examples = {{"For eleven tasklets", "membound dpu asm sum.s --tasklets 11 -o sum.dpu"}},
    },
    {
        .name = "dpu disasm",
        .run = run_dpu_disasm,
        .summary = "print a DPU program as assembly",
        .description = "Prints source that assembles back to the same code and data.",
        .options = {OPTION_DPU_PROGRAM, OPTION_DPU_LISTING, OPTION_DPU_OUTPUT, OPTION_HELP},
        .required = 1,
        .examples = {{"With the bits", "membound dpu disasm sum.dpu --listing"}},
    },
    {
        .name = "dpu run",
        .run = run_dpu_run,
        .summary = "run a DPU program on a cycle model",
        .description =
            "Runs a DPU ELF file, or sources, and prints modelled cycles and times, which have not "
            "been checked on hardware. "
            "PLACE is SYMBOL[+BYTES][:TYPE[:COUNT]]. TYPE is a format such as i8 or u32, or raw "
            "for a file of bytes; by default it is i32, or a .npy file's own.",
        .options = {OPTION_DPU_PROGRAM_OR_SOURCE, OPTION_DPU_SET, OPTION_DPU_SCATTER,
                    OPTION_DPU_GET, OPTION_DPU_COPIES, OPTION_DPU_HAZARD, OPTION_DPU_CYCLE_LIMIT,
                    OPTION_DPU_PEDANTIC, OPTION_DPU_PROFILE, OPTION_DPU_DEFINE, OPTION_DPU_TASKLETS,
                    OPTION_DPU_CHIP, OPTION_JSON, OPTION_DPU_STATS, OPTION_THREADS, OPTION_HELP},
        .required = 1,
        .examples =
            {{"Values in, a value out",
              "membound dpu run sum.dpu --set count=4 --set values=1,2,3,4 --get total"},
             {"Where the cycles go",
              "membound dpu run sum.s --tasklets 4 --set count=65536 --hazard-rule H2 --profile"}},
    },
    {
        .name = "bench",
        .run = run_bench,
        .summary = "time the kernels beside this machine's memory limits",
        .description = "Checks each kernel's answer, then prints its speed beside the limit "
                       "measured in the same run. Without --threads it runs with one thread and "
                       "then with all. The first suite is the default.",
        .options = {OPTION_SUITE, OPTION_JSON, OPTION_THREADS, OPTION_HELP},
        .examples = {{"A quick look", "membound bench"},
                     {"Everything, for a script", "membound bench all --json > results.json"}},
        .operand_at = bench_suite_at,
    },
    {
        .name = "help",
        .run = run_help,
        .summary = "explain a command",
        .description = "Shows a command's options and examples, or lists the commands.",
        .options = {OPTION_TOPIC, OPTION_HELP},
        .examples = {{"The options of bag", "membound help bag"}},
    },
    {0},
};

static const char *const groups[] = {"layout", "dpu"};

const char *command_within(const command_spec *command, const char *group) {
    const size_t length = strlen(group);
    const bool within = strncmp(command->name, group, length) == 0 && command->name[length] == ' ';
    return within ? command->name + length + 1 : NULL;
}

bool command_is_group(const char *word) {
    for (size_t i = 0; i < COUNT_OF(groups); i++)
        if (strcmp(groups[i], word) == 0)
            return true;
    return false;
}

const char *command_name_at(size_t index) {
    const char *previous = NULL;
    for (const command_spec *command = command_specs; command->name; command++) {
        const char *word = command->name;
        for (size_t i = 0; i < COUNT_OF(groups); i++)
            word = command_within(command, groups[i]) ? groups[i] : word;
        if (word != previous && index-- == 0)
            return word;
        previous = word;
    }
    return NULL;
}

const command_spec *command_find(const char *name) {
    for (const command_spec *command = command_specs; command->name; command++)
        if (strcmp(command->name, name) == 0)
            return command;
    return NULL;
}

const option_id *command_named_options(const command_spec *command) {
    return command->options + (command->options[1] == OPTION_COMMAND ? 2 : 1);
}

bool command_takes(const command_spec *command, value_kind kind) {
    for (const option_id *id = command->options; *id; id++)
        if (option_specs[*id].kind == kind)
            return true;
    return false;
}
