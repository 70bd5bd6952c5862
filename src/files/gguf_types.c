#include "files/gguf.h"

#include <fnmatch.h>

#include "base/arith.h"
#include "files/names.h"

/* Q8_1 and Q2_0 have no size here, because programs disagree about it. Like tensors of an
 * unknown type, theirs are measured by where the next tensor starts. */
static const mbd_ggml_type types[] = {
    [0] = {"F32", 1, 4, MBD_F32},
    [1] = {"F16", 1, 2, MBD_F16},
    [2] = {"Q4_0", 32, 18, MBD_Q4_0},
    [3] = {"Q4_1", 32, 20, MBD_Q4_1},
    [6] = {"Q5_0", 32, 22, MBD_Q5_0},
    [7] = {"Q5_1", 32, 24, MBD_Q5_1},
    [8] = {"Q8_0", 32, 34, MBD_Q8_0},
    [9] = {"Q8_1", 0, 0, MBD_FORMAT_AUTO},
    [10] = {"Q2_K", 256, 84, MBD_FORMAT_AUTO},
    [11] = {"Q3_K", 256, 110, MBD_FORMAT_AUTO},
    [12] = {"Q4_K", 256, 144, MBD_Q4_K},
    [13] = {"Q5_K", 256, 176, MBD_Q5_K},
    [14] = {"Q6_K", 256, 210, MBD_Q6_K},
    [15] = {"Q8_K", 256, 292, MBD_FORMAT_AUTO},
    [16] = {"IQ2_XXS", 256, 66, MBD_FORMAT_AUTO},
    [17] = {"IQ2_XS", 256, 74, MBD_FORMAT_AUTO},
    [18] = {"IQ3_XXS", 256, 98, MBD_FORMAT_AUTO},
    [19] = {"IQ1_S", 256, 50, MBD_FORMAT_AUTO},
    [20] = {"IQ4_NL", 32, 18, MBD_IQ4_NL},
    [21] = {"IQ3_S", 256, 110, MBD_FORMAT_AUTO},
    [22] = {"IQ2_S", 256, 82, MBD_FORMAT_AUTO},
    [23] = {"IQ4_XS", 256, 136, MBD_FORMAT_AUTO},
    [24] = {"I8", 1, 1, MBD_I8},
    [25] = {"I16", 1, 2, MBD_I16},
    [26] = {"I32", 1, 4, MBD_I32},
    [27] = {"I64", 1, 8, MBD_I64},
    [28] = {"F64", 1, 8, MBD_F64},
    [29] = {"IQ1_M", 256, 56, MBD_FORMAT_AUTO},
    [30] = {"BF16", 1, 2, MBD_BF16},
    [34] = {"TQ1_0", 256, 54, MBD_FORMAT_AUTO},
    [35] = {"TQ2_0", 256, 66, MBD_FORMAT_AUTO},
    [39] = {"MXFP4", 32, 17, MBD_FORMAT_AUTO},
    [40] = {"NVFP4", 64, 36, MBD_FORMAT_AUTO},
    [41] = {"Q1_0", 128, 18, MBD_FORMAT_AUTO},
    [42] = {"Q2_0", 0, 0, MBD_FORMAT_AUTO},
};

mbd_ggml_type mbd_ggml_type_numbered(uint32_t number) {
    return number < MBD_COUNT(types) ? types[number] : (mbd_ggml_type){0};
}

int mbd_ggml_type_of(mbd_format format) {
    for (size_t number = 0; format && number < MBD_COUNT(types); number++)
        if (types[number].format == format)
            return (int)number;
    return -1;
}

int mbd_gguf_file_type(mbd_format format) {
    static const struct {
        mbd_format format;
        int file_type;
    } known[] = {{MBD_F32, 0},  {MBD_F16, 1},  {MBD_Q4_0, 2},    {MBD_Q4_1, 3}, {MBD_Q8_0, 7},
                 {MBD_Q5_0, 8}, {MBD_Q5_1, 9}, {MBD_IQ4_NL, 25}, {MBD_BF16, 32}};
    for (size_t i = 0; i < MBD_COUNT(known); i++)
        if (known[i].format == format)
            return known[i].file_type;
    return -1;
}

bool mbd_gguf_is_split_key(const char *key) {
    return strcmp(key, MBD_GGUF_SPLIT_NUMBER) == 0 || strcmp(key, MBD_GGUF_SPLIT_COUNT) == 0 ||
           strcmp(key, MBD_GGUF_SPLIT_TENSORS) == 0;
}

bool mbd_gguf_needs_floats(const mbd_tensor_info *tensor) {
    /* ggml does not count leading axes of 1, and vectors are added or multiplied elementwise. */
    if (tensor->rank < 2 || mbd_shape_values(tensor->rank - 1, tensor->shape) == 1)
        return true;
    if (strncmp(tensor->name, "blk.", 4) == 0 && !mbd_ends_with(tensor->name, "weight"))
        return true;
    /* Biases, norms, convolutions, position tables, expert routers and small mixing matrices. */
    static const char *const patterns[] = {
        "*.bias",           "*_norm.*",
        "*conv*",           "*pos*_embd*",
        "*patch_embd*",     "token_types.*",
        "*attn_rel_b.*",    "*ffn_gate_inp*",
        "*altup*",          "*laurel*",
        "*time_mix_first*", "*time_mix_*[0-2].weight",
        "*time_mix_lerp*",  "per_layer_model_proj.*",
    };
    for (size_t i = 0; i < MBD_COUNT(patterns); i++)
        if (fnmatch(patterns[i], tensor->name, 0) == 0)
            return true;
    return false;
}
