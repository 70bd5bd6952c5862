/* Model files: what opens can be read, and comes back the same from any container. */
#include "fuzz.h"

#include <membound/engram.h>
#include <membound/gemv.h>

#include <ctype.h>
#include <math.h>

#include "base/arith.h"
#include "files/gguf.h"
#include "files/json_reader.h"

enum { MOST_TENSORS = 6, MOST_VALUES = 2048, ENGRAM_VOCABULARY = 50 };

static bool is_small(const mbd_table_info *info) {
    return info->rows <= MOST_VALUES && info->width <= MOST_VALUES &&
           info->rows * info->width <= MOST_VALUES;
}

static bool same_values(const double *a, const double *b, int64_t count) {
    for (int64_t i = 0; i < count; i++)
        if (a[i] != b[i] && !(isnan(a[i]) && isnan(b[i])))
            return false;
    return true;
}

static void look_up(const mbd_table *table, const mbd_table_info *info) {
    static double gathered[MOST_VALUES], read[MOST_VALUES];
    static const float x[MOST_VALUES] = {1, 2, 3};
    const int64_t last = info->rows - 1;
    mbd_gather_options options = MBD_GATHER_OPTIONS_INIT;
    options.out_format = MBD_F64;
    if (!accepted(mbd_gather(table, mbd_ids64(&last, 1), &options, gathered, &failure)))
        return;
    MUST(mbd_table_read(table, last, 1, MBD_F64, read, &failure));
    CHECK(same_values(gathered, read, info->width));
    if (is_small(info))
        (void)accepted(mbd_gemv(table, mbd_vectors_f32(x, 1, info->width), NULL, read, &failure));
}

/* Of the table's shape, its stored bytes and its scale. */
static uint64_t digest_table(const mbd_table *table) {
    static uint8_t stored[MOST_VALUES * 16];
    const mbd_table_info *info = mbd_table_describe(table);
    CHECK(info->rows >= 0 && info->width >= 0 && info->row_bytes >= 0);
    const int64_t facts[] = {info->format, info->rows, info->width};
    uint64_t sum = digest(DIGEST_START, facts, sizeof facts);
    if (is_small(info)) {
        MUST(mbd_table_read_stored(table, stored, &failure));
        sum = digest(sum, stored, (size_t)(info->rows * info->row_bytes));
    }
    return info->scale ? sum + 3 * digest_table(info->scale) : sum;
}

/* 0 for a tensor that is no table. */
static uint64_t digest_tensor(const mbd_file *file, const char *name, bool use) {
    mbd_open_options options = MBD_OPEN_OPTIONS_INIT;
    options.tensor = name;
    mbd_table *table = NULL;
    if (!accepted(mbd_file_table(file, &options, &table, &failure)))
        return 0;
    if (use && mbd_table_describe(table)->width <= MOST_VALUES)
        look_up(table, mbd_table_describe(table));
    const uint64_t sum = digest_table(table);
    mbd_table_close(table);
    return sum;
}

static bool has_key(const mbd_file *file, const char *wanted) {
    const char *key, *value;
    for (size_t i = 0; mbd_file_metadata_at(file, i, &key, &value); i++)
        if (strcmp(key, wanted) == 0)
            return true;
    return false;
}

static void check_copy(const mbd_file *file, const uint64_t *sums, const char *name) {
    const scratch_path path = scratch(name);
    if (!accepted(mbd_file_save(file, path.text, NULL, NULL, &failure)))
        return;
    /* The copy must stand by itself, and what lies beside it may be damaged. */
    (void)remove(scratch("model.safetensors.index.json").text);
    (void)remove(scratch("config.json").text);
    mbd_file *copy = NULL;
    MUST(mbd_file_open(path.text, &copy, &failure));
    const bool is_npy = strcmp(mbd_file_container(copy), "npy") == 0;
    mbd_tensor_info tensor;
    for (size_t i = 0; i < MOST_TENSORS && mbd_file_tensor_at(file, i, &tensor); i++)
        CHECK(!sums[i] || sums[i] == digest_tensor(copy, is_npy ? NULL : tensor.name, false));
    const char *key, *value;
    for (size_t i = 0; mbd_file_metadata_at(file, i, &key, &value); i++)
        CHECK(is_npy || mbd_gguf_is_split_key(key) || has_key(copy, key));
    mbd_file_close(copy);
}

/* Returns whether it opened. */
static bool use_model(const char *path, size_t choice) {
    static const char *const copies[] = {"copy.safetensors", "copy.gguf", "copy.npy"};
    mbd_file *file = NULL;
    if (!accepted(mbd_file_open(path, &file, &failure)))
        return false;
    const char *key, *value;
    for (size_t i = 0; mbd_file_metadata_at(file, i, &key, &value); i++)
        (void)digest_text(digest_text(0, key), value);
    uint64_t sums[MOST_TENSORS] = {0};
    mbd_tensor_info tensor;
    for (size_t i = 0; i < MOST_TENSORS && mbd_file_tensor_at(file, i, &tensor); i++) {
        CHECK(tensor.bytes >= 0 && tensor.rank >= 0 && tensor.rank <= MBD_MAX_RANK);
        (void)digest_text(digest_text(0, tensor.stored_type), tensor.path);
        sums[i] = digest_tensor(file, tensor.name, true);
    }
    (void)digest_tensor(file, NULL, false);
    (void)digest_tensor(file, "table", true); /* the seeds' numbered pieces */
    check_copy(file, sums, copies[choice % MBD_COUNT(copies)]);
    mbd_file_close(file);
    return true;
}

/* The library's reader takes whatever jansson does, and makes the same tree of it. */
static void compare_json(const char *text, size_t size) {
    json_t *theirs =
        json_loadb(text, size, JSON_DECODE_ANY | JSON_ALLOW_NUL | JSON_REJECT_DUPLICATES, NULL);
    json_t *ours = NULL;
    (void)mbd_json_load(text, size, &ours);
    CHECK(!theirs || json_equal(ours, theirs) || memchr(text, 0, size));
    json_decref(theirs);
    json_decref(ours);
}

void fuzz_safetensors(const uint8_t *data, size_t size) {
    if (size > 8 && mbd_load_u64(data) <= size - 8)
        compare_json((const char *)data + 8, mbd_load_u64(data));
    if (!use_model(scratch_file("input.safetensors", data, size).text, size) || data[8] != '{' ||
        mbd_load_u32(data + 4))
        return;
    /* What the library's own reader takes as JSON, jansson must too, but for these three. */
    json_t *header = json_loadb((const char *)data + 8, mbd_load_u64(data),
                                JSON_ALLOW_NUL | JSON_DECODE_INT_AS_REAL, NULL);
    CHECK(header || memmem(data, size, "\\u0000", 6) || memmem(data, size, "NaN", 3) ||
          memmem(data, size, "Infinity", 8));
    json_decref(header);
}

void fuzz_gguf(const uint8_t *data, size_t size) {
    (void)use_model(scratch_file("input.gguf", data, size).text, size);
}

void fuzz_npy(const uint8_t *data, size_t size) {
    (void)use_model(scratch_file("input.npy", data, size).text, size);
}

/* A folder's files follow one another, each after a line such as "==> config.json". */
#define FILE_MARK "\n==> "

typedef struct member {
    char name[64];
    size_t at, size;
} member;

static bool next_member(const uint8_t *data, size_t size, member *file) {
    const uint8_t *end = data + size, *from = data + file->at + file->size;
    const uint8_t *mark = memmem(from, (size_t)(end - from), FILE_MARK, strlen(FILE_MARK));
    if (!mark)
        return false;
    from = mark + strlen(FILE_MARK);
    size_t length = 0;
    for (; from < end && *from != '\n'; from++)
        if (length < sizeof file->name - 1 && *from && *from != '/' && (length || *from != '.'))
            file->name[length++] = (char)*from;
    file->name[length] = '\0';
    from += from < end;
    mark = memmem(from, (size_t)(end - from), FILE_MARK, strlen(FILE_MARK));
    file->at = (size_t)(from - data);
    file->size = (size_t)((mark ? mark : end) - from);
    return length > 0;
}

/* Returns the path of the last file. */
static scratch_path write_folder(const uint8_t *data, size_t size) {
    scratch_path last = {0};
    for (member file = {0}; size && next_member(data, size, &file);)
        last = scratch_file(file.name, data + file.at, file.size);
    return last;
}

/* Shard indexes, split GGUF files and config.json, from the folder or from one of its files. */
void fuzz_folder(const uint8_t *data, size_t size) {
    const scratch_path last = write_folder(data, size);
    (void)use_model(size % 2 || !last.text[0] ? scratch("").text : last.text, size / 2);
}

static void run_layer(const mbd_engram *engram) {
    static const int64_t ids[] = {3, 0, 7};
    static float hidden[MOST_VALUES], out[MOST_VALUES];
    const mbd_engram_info *info = mbd_engram_describe(engram);
    mbd_tokens tokens = MBD_TOKENS_INIT;
    tokens.ids = mbd_ids64(ids, MBD_COUNT(ids));
    mbd_engram_step step = MBD_ENGRAM_STEP_INIT;
    step.hidden = hidden;
    step.out = out;
    if (info->streams * info->width * tokens.ids.count <= MOST_VALUES)
        (void)accepted(mbd_engram_run(engram, &tokens, &step, &failure));
}

/* An Engram layer's settings, in config.json or in GGUF's metadata. */
void fuzz_engram(const uint8_t *data, size_t size) {
    static const int64_t layers[] = {1, 14, 15}; /* of the seeds */
    (void)write_folder(data, size);
    mbd_file *file = NULL;
    if (!accepted(mbd_file_open(scratch("").text, &file, &failure)))
        return;
    int64_t token_map[ENGRAM_VOCABULARY];
    for (int64_t i = 0; i < ENGRAM_VOCABULARY; i++)
        token_map[i] = i / 2;
    mbd_engram_options options = MBD_ENGRAM_OPTIONS_INIT;
    for (size_t i = 0; i < MBD_COUNT(layers); i++) {
        options.token_map = i ? token_map : NULL;
        options.token_map_length = i ? ENGRAM_VOCABULARY : 0;
        mbd_engram *engram = NULL;
        if (accepted(mbd_file_engram(file, layers[i], &options, &engram, &failure)))
            run_layer(engram);
        mbd_engram_close(engram);
    }
    mbd_file_close(file);
}

/* Changes JSON, mostly within one string or number so that it stays JSON. Returns its length. */
static size_t mutate_json(mutant *input, size_t at, size_t length) {
    size_t first = 0, end = length;
    if (length && roll(input, 4)) {
        const uint8_t *text = input->data + at;
        first = end = roll(input, length);
        while (first > 0 && !strchr("\"[]{},:", text[first - 1]))
            first--;
        while (end < length && !strchr("\"[]{},:\\", text[end]))
            end++;
    }
    return length - (end - first) + mutate_part(input, at + first, end - first);
}

/* Of a safetensors file it changes the header, and of others the start, where theirs is. */
static void mutate_file(mutant *input, size_t at, size_t size) {
    uint8_t *file = input->data + at;
    if (size >= 8 && mbd_load_u64(file) <= size - 8)
        mbd_store_u64(file, mutate_json(input, at + 8, mbd_load_u64(file)));
    else if (size && *file == '{')
        (void)mutate_json(input, at, size);
    else
        (void)mutate_part(input, at, size < 2048 ? size : 2048);
}

void mutate_safetensors(mutant *input) {
    mutate_file(input, 0, input->size);
}

/* A header that has grown or shrunk may no longer leave its tensors enough bytes. */
static void lengthen(mutant *input, size_t count) {
    for (; count && input->size < input->room; count--)
        input->data[input->size++] = (uint8_t)roll(input, 256);
}

/* Changes a string, found by the length that comes before it, and states its new length. */
void mutate_gguf(mutant *input) {
    size_t at = input->size > 32 && roll(input, 2) ? 24 + roll(input, input->size - 32) : SIZE_MAX;
    for (; at < input->size - 8 && at != SIZE_MAX; at++) {
        const uint64_t length = mbd_load_u64(input->data + at);
        if (length && length <= input->size - at - 8 && isgraph(input->data[at + 8])) {
            mbd_store_u64(input->data + at, mutate_part(input, at + 8, length));
            lengthen(input, 32 * roll(input, 2));
            return;
        }
    }
    (void)mutate_part(input, 0, input->size);
}

void mutate_npy(mutant *input) {
    const size_t at = input->size > 12 && input->data[6] > 1 ? 12 : 10;
    const size_t length = input->size > 12 ? mbd_load_u16(input->data + 8) : SIZE_MAX / 2;
    if (at + length > input->size) {
        (void)mutate_part(input, 0, input->size);
        return;
    }
    mbd_store_u16(input->data + 8, (uint16_t)mutate_part(input, at, length));
    lengthen(input, roll(input, 8) ? 0 : 256);
}

void mutate_folder(mutant *input) {
    member picked = {.size = input->size}, file = {0};
    for (size_t seen = 1; input->size && next_member(input->data, input->size, &file); seen++)
        if (roll(input, seen) == 0)
            picked = file;
    mutate_file(input, picked.at, picked.size);
}
