/* Writing C text. mbd_text_make notices a write that fails. */
#include "layout/header.h"

#include <stdarg.h>

void mbd_emit(const mbd_header *header, const char *format, ...) {
    /* C's longest literal is 4095 bytes, and no format holds 100 names of MBD_LONGEST_NAME. */
    char named[16384];
    const size_t name_length = strlen(header->options.name);
    size_t length = 0;
    for (; *format && length + name_length < sizeof named; format++) {
        const size_t added = *format == '@' ? name_length : 1;
        memcpy(named + length, *format == '@' ? header->options.name : format, added);
        length += added;
    }
    named[length] = '\0';
    va_list values;
    va_start(values, format);
#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wformat-nonliteral" /* an identifier adds no conversions */
    (void)vfprintf(header->out, named, values);
#pragma GCC diagnostic pop
    va_end(values);
}

mbd_code mbd_code_of(const char *format, ...) {
    mbd_code code;
    va_list values;
    va_start(values, format);
    (void)vsnprintf(code.text, sizeof code.text, format, values);
    va_end(values);
    return code;
}

void mbd_code_add(mbd_code *code, const char *format, ...) {
    const size_t length = strlen(code->text);
    va_list values;
    va_start(values, format);
    (void)vsnprintf(code->text + length, sizeof code->text - length, format, values);
    va_end(values);
}

void mbd_emit_string(const mbd_header *header, const char *text) {
    fputc('"', header->out);
    for (const unsigned char *at = (const unsigned char *)text; *at; at++)
        if (*at < ' ' || *at > '~' || strchr("\"\\?", *at))
            fprintf(header->out, "\\%03o", *at);
        else
            fputc(*at, header->out);
    fputc('"', header->out);
}

void mbd_emit_separator(const mbd_header *header, int index, int per_line) {
    mbd_emit(header, "%s%s", index ? "," : "", index % per_line ? " " : "\n        ");
}

mbd_code mbd_subscripts(const mbd_node *node, int first, const char *pattern) {
    mbd_code code = {""};
    const int before = (int)strcspn(pattern, "#");
    for (int axis = first; axis < node->rank; axis++)
        mbd_code_add(&code, "%.*s%d%s", before, pattern, axis, pattern + before + 1);
    return code;
}

mbd_code mbd_dimensions(const mbd_node *node, int first) {
    mbd_code code = {""};
    for (int axis = first; axis < node->rank; axis++)
        mbd_code_add(&code, "[%d]", node->extents[axis]);
    return code;
}

void mbd_emit_subscript_checks(const mbd_header *header, const mbd_node *node, int first) {
    for (int axis = first; axis < node->rank; axis++)
        mbd_emit(header, "    MBD_EXPECT(k%d >= 0 && k%d < %d);\n", axis, axis,
                 node->extents[axis]);
}

mbd_code mbd_element_offset(const mbd_node *node, int first, int64_t offset) {
    mbd_code code = mbd_code_of("%" PRId64, offset);
    int64_t stride = node->member->bytes * mbd_member_elements(node->member);
    for (int axis = first; axis < node->rank; axis++) {
        stride /= node->extents[axis];
        mbd_code_add(&code, " + k%d * %" PRId64, axis, stride);
    }
    return code;
}
