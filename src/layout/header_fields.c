/* The statements that load and store one field, wherever it lies and however it is encoded. */
#include "layout/header.h"

static const char *const overflow_names[] = {
    [MBD_OVERFLOW_ERROR] = "MBD_OVERFLOW_ERROR",
    [MBD_OVERFLOW_WRAP] = "MBD_OVERFLOW_WRAP",
    [MBD_OVERFLOW_SATURATE] = "MBD_OVERFLOW_SATURATE",
    [MBD_OVERFLOW_KEEP_SIGN] = "MBD_OVERFLOW_KEEP_SIGN",
};

/* What is encoded: the member's value, or what the user's codec makes of it. */
static mbd_scalar encoded_scalar(const mbd_field *field) {
    return field->codec ? field->stored : field->type;
}

static bool code_is_signed(const mbd_field *field) {
    return mbd_scalar_describe(field->stored)->is_signed;
}

static bool always_fits(const mbd_field *field) {
    const mbd_scalar_info *value = mbd_scalar_describe(encoded_scalar(field));
    const int value_bits = encoded_scalar(field) == MBD_SCALAR_BOOL ? 1 : 8 * value->bytes;
    return field->exponent_bits ||
           (value_bits - value->is_signed <= field->bits - code_is_signed(field) &&
            value->is_signed <= code_is_signed(field));
}

bool mbd_field_can_refuse(const mbd_field *field) {
    return field->segment >= 0 && field->overflow == MBD_OVERFLOW_ERROR && !always_fits(field);
}

/* The arguments that describe a float's code. */
static mbd_code float_format(const mbd_field *field) {
    return mbd_code_of("%d, %d, %s", field->exponent_bits, field->mantissa_bits,
                       field->rounding == MBD_ROUND_NEAREST ? "MBD_ROUND_NEAREST"
                                                            : "MBD_ROUND_TRUNCATE");
}

static bool is_own_code(const mbd_field *field, const mbd_scalar_info *value) {
    return value->exponent_bits == field->exponent_bits &&
           value->mantissa_bits == field->mantissa_bits && field->rounding == MBD_ROUND_NEAREST;
}

static mbd_code encoded_float(const mbd_field *field, const char *variable) {
    const mbd_scalar_info *value = mbd_scalar_describe(encoded_scalar(field));
    if (is_own_code(field, value))
        return value->bytes == 2 ? mbd_code_of("%s", variable)
                                 : mbd_code_of("mbd_%s_bits(%s)", value->c_name, variable);
    const mbd_code wide = value->bytes > 2
                              ? mbd_code_of("%s", variable)
                              : mbd_code_of("mbd_decode_f32(%s, %d, %d, MBD_ROUND_NEAREST)",
                                            variable, value->exponent_bits, value->mantissa_bits);
    return mbd_code_of("mbd_encode_f%d(%s, %s, %s)", value->bytes == 8 ? 64 : 32, wide.text,
                       float_format(field).text, overflow_names[field->overflow]);
}

/* The value of the variable `code`. */
static mbd_code decoded(const mbd_field *field) {
    const mbd_scalar_info *value = mbd_scalar_describe(encoded_scalar(field));
    if (!field->exponent_bits)
        return code_is_signed(field) ? mbd_code_of("mbd_decode_signed(code, %d)", field->bits)
                                     : mbd_code_of("code");
    if (is_own_code(field, value))
        return value->bytes == 2
                   ? mbd_code_of("code")
                   : mbd_code_of("mbd_bits_%s((uint%d_t)code)", value->c_name, 8 * value->bytes);
    const mbd_code wide = mbd_code_of("mbd_decode_f%d(code, %s)", value->bytes == 8 ? 64 : 32,
                                      float_format(field).text);
    return value->bytes > 2
               ? wide
               : mbd_code_of("mbd_encode_f32(%s, %d, %d, MBD_ROUND_NEAREST, MBD_OVERFLOW_ERROR)",
                             wide.text, value->exponent_bits, value->mantissa_bits);
}

mbd_code mbd_value_type(const mbd_header *header, const mbd_node *node) {
    if (node->member->kind == MBD_MEMBER_STRUCT || node->member->is_enum)
        return *node->name ? mbd_code_of("%s_type%s", header->options.name, node->name)
                           : mbd_code_of("%s", header->declaration->type);
    return mbd_code_of("%s", node->member->scalar_type);
}

static int word_bytes_of(const mbd_run *run) {
    return run->header->plan->segments[run->field->segment].word_bytes;
}

static mbd_code plane_of(const mbd_run *run) {
    return run->field->plane ? mbd_code_of("%" PRId64, run->field->plane)
                             : mbd_code_of("(size_t)%s_slots(v)", run->header->options.name);
}

/* Declares `at`, and `bit` for a stream, and adds the access to the heat map. */
static void emit_address(const mbd_run *run, const char *indent, bool store) {
    const mbd_header *header = run->header;
    const mbd_field *field = run->field;
    const bool in_stream = word_bytes_of(run) != 0;
    mbd_emit(header, "%sunsigned char *const at = (unsigned char *)%s", indent,
             mbd_run_segment(run).text);
    if (in_stream)
        mbd_emit(header, ";\n%sconst uint64_t bit = %s;\n", indent, mbd_run_offset(run).text);
    else
        mbd_emit(header, " + %s;\n", mbd_run_offset(run).text);
    const int64_t granule = header->plan->heatmap[field->blob];
    if (!granule)
        return;
    const bool split = !in_stream && field->plane != 1;
    if (split)
        mbd_emit(header, "%sfor (size_t byte = 0; byte < %d; byte++)\n    ", indent, field->bytes);
    mbd_emit(header, "%s@_touch(v, %s, %" PRId64 ", at%s%s, %d, %s);\n", indent,
             mbd_run_blob(run).text, granule,
             split       ? " + byte * "
             : in_stream ? " + bit / 8"
                         : "",
             split ? plane_of(run).text : "", split ? 1 : (field->bits + 7) / 8, mbd_truth(store));
}

static void emit_count(const mbd_run *run, const char *indent, bool store) {
    if (run->field->counted)
        mbd_emit(run->header, "%s@_count(%s, %s, 1);\n", indent, mbd_run_field(run).text,
                 mbd_truth(store));
}

static void emit_get(const mbd_run *run, const char *indent) {
    const mbd_header *header = run->header;
    const mbd_field *field = run->field;
    const mbd_code type = mbd_value_type(header, run->node);
    emit_count(run, indent, false);
    if (field->segment < 0) {
        mbd_emit(header, "%sreturn (%s)0;\n", indent, type.text);
        return;
    }
    const char *stored = mbd_stored_type(header, field);
    mbd_code value = stored ? mbd_run_lvalue(run) : decoded(field);
    if (!stored) {
        emit_address(run, indent, false);
        if (word_bytes_of(run))
            mbd_emit(header, "%sconst uint64_t code = mbd_get_bits(at, %d, bit, %d);\n", indent,
                     word_bytes_of(run), field->bits);
        else
            mbd_emit(header, "%sconst uint64_t code = mbd_get_bytes(at, %d, %s, %s);\n", indent,
                     field->bytes, plane_of(run).text, mbd_truth(field->byteswap));
    }
    if (field->codec)
        value = mbd_code_of("%s_load((%s)%s)", field->codec,
                            mbd_scalar_describe(field->stored)->c_name, value.text);
    if (stored && !field->codec && strcmp(stored, type.text) == 0)
        mbd_emit(header, "%sreturn %s;\n", indent, value.text);
    else
        mbd_emit(header, "%sreturn (%s)%s;\n", indent, type.text, value.text);
}

/* Declares `code`, or returns from the setter if the value does not fit. */
static void emit_encoding(const mbd_run *run, const char *indent, const char *variable) {
    const mbd_header *header = run->header;
    const mbd_field *field = run->field;
    if (field->exponent_bits) {
        mbd_emit(header, "%sconst uint64_t code = %s;\n", indent,
                 encoded_float(field, variable).text);
        return;
    }
    const char *sign = mbd_scalar_describe(encoded_scalar(field))->is_signed ? "" : "u";
    const mbd_code call = mbd_code_of(
        "mbd_encode_%ssigned((%sint64_t)%s, %d, %s, %s, &code)", *sign ? "un" : "", sign, variable,
        field->bits, mbd_truth(code_is_signed(field)), overflow_names[field->overflow]);
    mbd_emit(header, "%suint64_t code;\n", indent);
    if (mbd_field_can_refuse(field))
        mbd_emit(header, "%sif (!%s)\n%s    return @_refuse();\n", indent, call.text, indent);
    else
        mbd_emit(header, "%s%s;\n", indent, call.text);
}

static void emit_store(const mbd_run *run, const char *indent) {
    const mbd_header *header = run->header;
    const mbd_field *field = run->field;
    const char *variable = field->codec ? "converted" : "value";
    if (field->codec) {
        const char *type = mbd_scalar_describe(field->stored)->c_name;
        mbd_emit(header, "%sconst %s converted = (%s)%s_store(value);\n", indent, type, type,
                 field->codec);
    }
    const char *stored = mbd_stored_type(header, field);
    if (!stored || !always_fits(field)) {
        emit_encoding(run, indent, variable);
        variable = "code";
    }
    if (stored) {
        const bool same = strcmp(variable, "value") == 0 &&
                          strcmp(stored, mbd_value_type(header, run->node).text) == 0;
        mbd_emit(header, "%s%s = %s%s;\n", indent, mbd_run_lvalue(run).text,
                 same ? "" : mbd_code_of("(%s)", stored).text, variable);
        return;
    }
    emit_address(run, indent, true);
    if (word_bytes_of(run))
        mbd_emit(header, "%smbd_store_bits(at, %d, bit, %d, code);\n", indent, word_bytes_of(run),
                 field->bits);
    else
        mbd_emit(header, "%smbd_put_bytes(at, %d, %s, %s, code);\n", indent, field->bytes,
                 plane_of(run).text, mbd_truth(field->byteswap));
}

static void emit_set(const mbd_run *run, const char *indent) {
    if (run->field->segment < 0)
        mbd_emit(run->header, "%s(void)value;\n", indent);
    else
        emit_store(run, indent);
    emit_count(run, indent, true);
    mbd_emit(run->header, "%sreturn true;\n", indent);
}

/* Whether the code of some run may leave a parameter unused. */
static bool ignores_parameters(const mbd_run *run) {
    bool ignores = run->field->segment < 0 ||
                   run->header->plan->segments[run->field->segment].arrangement == MBD_ONE;
    for (int axis = 0; axis < run->node->rank; axis++)
        ignores |= run->node->extents[axis] == 1;
    return ignores;
}

void mbd_emit_field_body(const mbd_header *header, const mbd_node *node, bool store) {
    void (*const emit_run)(const mbd_run *, const char *) = store ? emit_set : emit_get;
    mbd_emit_subscript_checks(header, node, 0);
    mbd_run run;
    const bool is_one_run = mbd_run_of_node(header, node, &run);
    if (!is_one_run || ignores_parameters(&run))
        mbd_emit(header, "    (void)v, (void)i%s;\n", mbd_subscripts(node, 0, ", (void)k#").text);
    if (is_one_run) {
        emit_run(&run, "    ");
        return;
    }
    mbd_code flat = {"k0"};
    for (int axis = 1; axis < node->rank; axis++)
        flat = mbd_code_of("(%s) * %d + k%d", flat.text, node->extents[axis], axis);
    mbd_emit(header, "    const int k = %s;\n   ", flat.text);
    for (int element = 0; element < mbd_node_elements(node);) {
        run = mbd_run_from(header, node, &element);
        const bool last = element == mbd_node_elements(node);
        mbd_emit(header, " %s{\n", last ? "" : mbd_code_of("if (k < %d) ", element).text);
        emit_run(&run, "        ");
        mbd_emit(header, "    }%s", last ? "\n" : " else");
    }
}
