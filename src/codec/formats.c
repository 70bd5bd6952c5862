#include "codec/formats.h"

#include <stdio.h>
#include <strings.h>

#include "base/options.h"

static const struct {
    const char *name;
    mbd_format format;
} other_names[] = {
    {"float64", MBD_F64},
    {"float32", MBD_F32},
    {"fp32", MBD_F32},
    {"float16", MBD_F16},
    {"fp16", MBD_F16},
    {"bfloat16", MBD_BF16},
    {"float8_e4m3fn", MBD_FP8_E4M3},
    {"f8_e4m3", MBD_FP8_E4M3},
    {"float8_e5m2", MBD_FP8_E5M2},
    {"f8_e5m2", MBD_FP8_E5M2},
    {"float8_e8m0fnu", MBD_E8M0},
    {"f8_e8m0", MBD_E8M0},
    {"int64", MBD_I64},
    {"uint64", MBD_U64},
    {"int32", MBD_I32},
    {"uint32", MBD_U32},
    {"int16", MBD_I16},
    {"uint16", MBD_U16},
    {"int8", MBD_I8},
    {"uint8", MBD_U8},
    {"int4", MBD_I4},
    {"uint4", MBD_U4},
};

const mbd_format_info *mbd_format_describe(mbd_format format) {
    return mbd_is_format(format) ? &mbd_formats[format] : NULL;
}

const char *mbd_format_name(mbd_format format) {
    if (mbd_is_format(format))
        return mbd_formats[format].name;
    return format == MBD_FORMAT_AUTO ? "auto" : "unknown";
}

mbd_status mbd_format_parse(const char *name, mbd_format *format, mbd_error *error) {
    MBD_REQUIRE(name, error);
    MBD_REQUIRE(format, error);
    for (int known = MBD_FORMAT_AUTO + 1; known < MBD_FORMAT_END; known++) {
        if (strcasecmp(name, mbd_formats[known].name) == 0) {
            *format = (mbd_format)known;
            return MBD_OK;
        }
    }
    for (size_t i = 0; i < MBD_COUNT(other_names); i++) {
        if (strcasecmp(name, other_names[i].name) == 0) {
            *format = other_names[i].format;
            return MBD_OK;
        }
    }
#define X(format, name, ...) " " #name
    return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                    "unknown format '%.64s'; the formats are" MBD_FORMATS(X), name);
#undef X
}

int64_t mbd_format_row_bytes(mbd_format format, int64_t width) {
    if (!mbd_is_format(format) || width < 0 || width > INT64_MAX / 16 ||
        width % mbd_formats[format].width_step != 0)
        return -1;
    return mbd_column_bytes(format, width) + mbd_formats[format].trailer_bytes;
}
