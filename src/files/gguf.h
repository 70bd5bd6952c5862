/* What the rest of the library needs to know of GGUF's and llama.cpp's conventions. */
#ifndef MBD_FILES_GGUF_H
#define MBD_FILES_GGUF_H

#include "files/model.h"

#define MBD_GGUF_ALIGNMENT "general.alignment"
#define MBD_GGUF_ARCHITECTURE "general.architecture"
#define MBD_GGUF_FILE_TYPE "general.file_type"
#define MBD_GGUF_QUANTISATION_VERSION "general.quantization_version"
#define MBD_GGUF_SPLIT_NUMBER "split.no"
#define MBD_GGUF_SPLIT_COUNT "split.count"
#define MBD_GGUF_SPLIT_TENSORS "split.tensors.count"

/* The general.quantization_version of the block layouts that we write. */
enum { MBD_GGML_BLOCK_VERSION = 2 };

typedef struct mbd_ggml_type {
    const char *name; /* NULL for a number that we do not know */
    int block_values;
    int block_bytes;
    mbd_format format; /* MBD_FORMAT_AUTO if we do not decode it */
} mbd_ggml_type;

mbd_ggml_type mbd_ggml_type_numbered(uint32_t number);

/* ggml's number for a format, or -1. */
int mbd_ggml_type_of(mbd_format format);

/* The general.file_type of a model that is mostly in this format, or -1. */
int mbd_gguf_file_type(mbd_format format);

bool mbd_gguf_is_split_key(const char *key);

/* Whether llama.cpp uses the tensor in an operation that takes only floats. */
bool mbd_gguf_needs_floats(const mbd_tensor_info *tensor);

#endif
