#include "file_support.h"

#include <dirent.h>
#include <ftw.h>
#include <limits.h>
#include <unistd.h>

static char scratch[PATH_MAX];

int enter_scratch(void **state) {
    (void)state;
    const char *parent = getenv("TMPDIR");
    (void)snprintf(scratch, sizeof scratch, "%s/membound-test-XXXXXX", parent ? parent : "/tmp");
    return mkdtemp(scratch) ? chdir(scratch) : -1;
}

static int remove_entry(const char *path, const struct stat *status, int kind, struct FTW *walk) {
    (void)status, (void)kind, (void)walk;
    return remove(path);
}

int leave_scratch(void **state) {
    (void)state;
    return chdir("/") || nftw(scratch, remove_entry, 8, FTW_DEPTH | FTW_PHYS) ? -1 : 0;
}

const char *shared_file(const char *name) {
    static char path[PATH_MAX];
    const char *here = __FILE__;
    (void)snprintf(path, sizeof path, "%.*s/../../../shared/data/%s",
                   (int)(strrchr(here, '/') - here), here, name);
    if (access(path, R_OK) != 0)
        skip();
    return path;
}

static FILE *create(const char *path) {
    FILE *file = fopen(path, "wb");
    assert_non_null(file);
    return file;
}

static void put(FILE *file, const void *data, size_t size) {
    if (data)
        assert_int_equal(fwrite(data, 1, size, file), size);
    else
        assert_int_equal(fseek(file, (long)size, SEEK_CUR), 0);
}

static void put_number(FILE *file, uint64_t number, size_t size) {
    put(file, &number, size);
}

static void put_string(FILE *file, const void *text, size_t length) {
    put_number(file, length, 8);
    put(file, text, length);
}

static void finish(FILE *file) {
    assert_int_equal(fflush(file), 0);
    assert_int_equal(ftruncate(fileno(file), ftell(file)), 0);
    assert_int_equal(fclose(file), 0);
}

void write_bytes(const char *path, const void *data, size_t size) {
    FILE *file = create(path);
    put(file, data, size);
    finish(file);
}

void write_text(const char *path, const char *text) {
    write_bytes(path, text, strlen(text));
}

uint8_t *read_bytes(const char *path, size_t *size) {
    FILE *file = fopen(path, "rb");
    assert_non_null(file);
    assert_int_equal(fseek(file, 0, SEEK_END), 0);
    *size = (size_t)ftell(file);
    rewind(file);
    uint8_t *data = malloc(*size + 1);
    assert_int_equal(fread(data, 1, *size, file), *size);
    assert_int_equal(fclose(file), 0);
    return data;
}

int count_entries(const char *folder) {
    struct dirent **entries;
    const int count = scandir(folder, &entries, NULL, NULL);
    for (int i = 0; i < count; i++)
        free(entries[i]);
    free(entries);
    return count - 2;
}

void write_safetensors_header(const char *path, const char *header, const void *data, size_t size) {
    FILE *file = create(path);
    put_string(file, header, strlen(header));
    put(file, data, size);
    finish(file);
}

void write_safetensors(const char *path, const char *metadata, const raw_tensor *tensors) {
    char *header;
    size_t length;
    FILE *text = open_memstream(&header, &length);
    (void)fputs("{", text);
    if (metadata)
        (void)fprintf(text, "\"__metadata__\":%s,", metadata);
    size_t offset = 0;
    for (const raw_tensor *tensor = tensors; tensor->name; offset += tensor++->size)
        (void)fprintf(text, "%s\"%s\":{\"dtype\":\"%s\",\"shape\":[%s],\"data_offsets\":[%zu,%zu]}",
                      tensor == tensors ? "" : ",", tensor->name, tensor->type, tensor->shape,
                      offset, offset + tensor->size);
    (void)fputs("}", text);
    assert_int_equal(fclose(text), 0);

    FILE *file = create(path);
    put_string(file, header, length);
    free(header);
    for (const raw_tensor *tensor = tensors; tensor->name; tensor++)
        put(file, tensor->data, tensor->size);
    finish(file);
}

static size_t padding(size_t size, size_t alignment) {
    return (alignment - size % alignment) % alignment;
}

static void put_tensor_record(FILE *file, const raw_tensor *tensor, size_t offset) {
    uint64_t shape[32];
    uint32_t rank = 0;
    for (const char *at = tensor->shape; *at; at += *at == ',') {
        char *end;
        shape[rank++] = strtoull(at, &end, 10);
        at = end;
    }
    put_string(file, tensor->name, strlen(tensor->name));
    put_number(file, rank, 4);
    while (rank)
        put_number(file, shape[--rank], 8);
    put_number(file, strtoul(tensor->type, NULL, 10), 4);
    put_number(file, offset, 8);
}

void write_gguf(const char *path, const raw_key *keys, const raw_tensor *tensors) {
    size_t key_count = 0;
    size_t tensor_count = 0;
    while (keys && keys[key_count].name)
        key_count++;
    while (tensors && tensors[tensor_count].name)
        tensor_count++;
    FILE *file = create(path);
    put(file, "GGUF\3\0\0", 8);
    put_number(file, tensor_count, 8);
    put_number(file, key_count, 8);
    uint32_t alignment = 0;
    for (size_t i = 0; i < key_count; i++) {
        put_string(file, keys[i].name, strlen(keys[i].name));
        put_number(file, keys[i].type, 4);
        (keys[i].type == 8 ? put_string : put)(file, keys[i].value, keys[i].size);
        if (strcmp(keys[i].name, "general.alignment") == 0)
            memcpy(&alignment, keys[i].value, sizeof alignment);
    }
    alignment = alignment ? alignment : 32;
    for (size_t i = 0, offset = 0; i < tensor_count; i++) {
        put_tensor_record(file, &tensors[i], offset);
        offset += tensors[i].size + padding(tensors[i].size, alignment);
    }
    for (size_t i = 0; i < tensor_count; i++) {
        put(file, NULL, padding((size_t)ftell(file), alignment));
        put(file, tensors[i].data, tensors[i].size);
    }
    finish(file);
}

void write_npy(const char *path, int version, const char *header, const void *data, size_t size) {
    FILE *file = create(path);
    put(file, "\x93NUMPY", 6);
    put_number(file, (uint64_t)version, 2);
    put_number(file, strlen(header), version == 1 ? 2 : 4);
    put(file, header, strlen(header));
    put(file, data, size);
    finish(file);
}

mbd_file *must_open_file(const char *path) {
    mbd_file *file;
    EXPECT_OK(mbd_file_open(path, &file, &test_error));
    return file;
}

mbd_table *must_open_table(const char *path, const mbd_open_options *options) {
    mbd_table *table;
    EXPECT_OK(mbd_table_open(path, options, &table, &test_error));
    return table;
}

mbd_tensor_info listed_tensor(const mbd_file *file, const char *name) {
    mbd_tensor_info info = {0};
    for (size_t i = 0; mbd_file_tensor_at(file, i, &info); i++)
        if (strcmp(info.name, name) == 0)
            return info;
    fail_msg("'%s' is not listed", name);
    return info;
}

const char *listed_metadata(const mbd_file *file, const char *key) {
    const char *name;
    const char *value;
    for (size_t i = 0; mbd_file_metadata_at(file, i, &name, &value); i++)
        if (strcmp(name, key) == 0)
            return value;
    return NULL;
}

static float *read_values(const mbd_table *table, size_t *count) {
    const mbd_table_info *info = mbd_table_describe(table);
    *count = (size_t)(info->rows * info->width);
    float *values = calloc(*count + 1, sizeof *values);
    EXPECT_OK(mbd_table_read(table, 0, info->rows, MBD_F32, values, &test_error));
    return values;
}

void expect_table_values(const mbd_table *table, const float *values, size_t size) {
    size_t count;
    float *found = read_values(table, &count);
    assert_int_equal(count * sizeof *found, size);
    for (size_t i = 0; i < count; i++)
        if (isnan(values[i]) ? !isnan(found[i])
                             : found[i] != values[i] || !signbit(found[i]) != !signbit(values[i]))
            fail_msg("value %zu is %.9g, not %.9g", i, found[i], values[i]);
    free(found);
}

void expect_file_values(const char *path, const mbd_open_options *options, const float *values,
                        size_t size) {
    mbd_table *table = must_open_table(path, options);
    expect_table_values(table, values, size);
    mbd_table_close(table);
}

void expect_same_values(const mbd_table *a, const mbd_table *b) {
    size_t count;
    float *values = read_values(b, &count);
    expect_table_values(a, values, count * sizeof *values);
    free(values);
}

void expect_refusal(const char *path, const mbd_open_options *options, mbd_status wanted,
                    const char *words) {
    mbd_table *table;
    EXPECT_ERROR(mbd_table_open(path, options, &table, &test_error), wanted, words);
    assert_null(table);
    assert_int_equal(mbd_table_open(path, options, &table, NULL), wanted);
}
