/* Makes model files without the library's help, and checks what opening them gives. */
#ifndef TESTS_FILE_SUPPORT_H
#define TESTS_FILE_SUPPORT_H

#include "support.h"

/* Runs a test in an empty folder of its own. */
int enter_scratch(void **state);
int leave_scratch(void **state);
#define FILE_TEST(test) cmocka_unit_test_setup_teardown(test, enter_scratch, leave_scratch)

/* The path of a file in ../shared/data, valid until the next call. Skips the test if it is absent.
 */
const char *shared_file(const char *name);

void write_bytes(const char *path, const void *data, size_t size);
void write_text(const char *path, const char *text);
uint8_t *read_bytes(const char *path, size_t *size); /* for the caller to free */
int count_entries(const char *folder);

/* Each expands to a pointer and a size in bytes. */
#define VALUES_OF(type, ...) (const type[]){__VA_ARGS__}, sizeof((const type[]){__VA_ARGS__})
#define F32S(...) VALUES_OF(float, __VA_ARGS__)
#define U8S(...) VALUES_OF(uint8_t, __VA_ARGS__)
#define U16S(...) VALUES_OF(uint16_t, __VA_ARGS__)
#define U32S(...) VALUES_OF(uint32_t, __VA_ARGS__)

/* Lists of these end with an item that has no name. NULL data leaves a hole of zeros. */
typedef struct raw_tensor {
    const char *name;
    const char *type;  /* safetensors' dtype, or ggml's number */
    const char *shape; /* rows first, as in "2,3" */
    const void *data;
    size_t size;
} raw_tensor;
#define TENSORS(...) ((const raw_tensor[]){__VA_ARGS__, {0}})

typedef struct raw_key {
    const char *name;
    uint32_t type;
    const void *value; /* as GGUF encodes it, but a string comes without its length */
    size_t size;
} raw_key;
#define KEYS(...) ((const raw_key[]){__VA_ARGS__, {0}})
#define TEXT_KEY(name, text) \
    { name, 8, text, sizeof(text) - 1 }

/* `metadata` is a JSON object, or NULL. The header is not padded. */
void write_safetensors(const char *path, const char *metadata, const raw_tensor *tensors);
void write_safetensors_header(const char *path, const char *header, const void *data, size_t size);

/* Either list may be NULL. Honours general.alignment. */
void write_gguf(const char *path, const raw_key *keys, const raw_tensor *tensors);

void write_npy(const char *path, int version, const char *header, const void *data, size_t size);

#define OPEN_WITH(...) (&(mbd_open_options){.size = sizeof(mbd_open_options), __VA_ARGS__})
#define SAVE_WITH(...) (&(mbd_save_options){.size = sizeof(mbd_save_options), __VA_ARGS__})

mbd_file *must_open_file(const char *path);
mbd_table *must_open_table(const char *path, const mbd_open_options *options);
mbd_tensor_info listed_tensor(const mbd_file *file, const char *name);
const char *listed_metadata(const mbd_file *file, const char *key); /* NULL if there is none */

/* These compare every value as f32, bit for bit but for NaNs. */
void expect_table_values(const mbd_table *table, const float *values, size_t size);
void expect_file_values(const char *path, const mbd_open_options *options, const float *values,
                        size_t size);
void expect_same_values(const mbd_table *a, const mbd_table *b);

/* The message must contain `words`. */
void expect_refusal(const char *path, const mbd_open_options *options, mbd_status wanted,
                    const char *words);

#endif
