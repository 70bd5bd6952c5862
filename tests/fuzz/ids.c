/* Numbers as text: what is read has a true shape, and reads the same when it is printed plainly. */
#include "fuzz.h"

#include "io/text.h"
#include "report.h"

#include <inttypes.h>
#include <math.h>

static bool read_text(input *numbers, const char *text, mbd_format format, int64_t limit) {
    *numbers = (input){.name = "text", .format = format};
    failure = (mbd_error){.status = MBD_ERROR_CONTENT};
    report_hold(&failure);
    return accepted(text_read(numbers, text, limit) ? MBD_OK : MBD_ERROR_CONTENT);
}

static void check_shape(const input *numbers) {
    int64_t values = 1;
    CHECK(numbers->rank >= 1 && numbers->rank <= MBD_MAX_RANK);
    for (int axis = 0; axis < numbers->rank; axis++)
        values *= numbers->shape[axis];
    CHECK(values == numbers->count);
    CHECK(numbers->starts[0] == 0 && numbers->starts[numbers->rows] == numbers->count);
    for (int64_t row = 0; row < numbers->rows; row++)
        CHECK(numbers->starts[row + 1] - numbers->starts[row] == input_row_length(numbers, row));
    if (numbers->count)
        (void)input_value_place(numbers, numbers->count - 1);
}

static void check_printed(const input *numbers) {
    char *text = malloc(32 * (size_t)numbers->count + 1), *at = text;
    CHECK(text);
    *at = '\0';
    for (int64_t i = 0; i < numbers->count; i++)
        if (numbers->format == MBD_I64)
            at += sprintf(at, "%" PRId64 "\n", ((const int64_t *)numbers->values)[i]);
        else if (numbers->format == MBD_F32)
            at += sprintf(at, "%.8e\n", ((const float *)numbers->values)[i]);
        else
            at += sprintf(at, "%.16e\n", ((const double *)numbers->values)[i]);
    input again;
    CHECK(read_text(&again, text, numbers->format, 0) && again.count == numbers->count);
    const int64_t bytes = mbd_format_row_bytes(numbers->format, 1) * numbers->count;
    CHECK(memcmp(again.values, numbers->values, (size_t)bytes) == 0);
    input_free(&again);
    free(text);
}

/* The command has a quick way of its own to read a float, which must round as the C library does.
 */
static void check_word(const char *text) {
    numeral parts;
    double wide = 0;
    float narrow = 0;
    int64_t whole = 0;
    if (!numeral_split(span_of(text), &parts))
        return;
    if (!number_parse(span_of(text), MBD_F64, &wide))
        CHECK(wide == strtod(text, NULL));
    if (!number_parse(span_of(text), MBD_F32, &narrow))
        CHECK(narrow == strtof(text, NULL));
    if (!number_parse(span_of(text), MBD_I64, &whole))
        CHECK((long double)whole == strtold(text, NULL));
}

void fuzz_ids(const uint8_t *data, size_t size) {
    static const mbd_format formats[] = {MBD_I64, MBD_F32, MBD_I64, MBD_F64};
    char *text = text_copy(data, size);
    input numbers;
    if (read_text(&numbers, text, formats[size % 4], size % 4 ? 1000 : INT64_MAX)) {
        check_shape(&numbers);
        check_printed(&numbers);
    }
    input_free(&numbers);
    text[strcspn(text, ",\n")] = '\0';
    check_word(text);
    int64_t bytes = 0;
    CHECK(!size_parse(text, &bytes) || bytes > 0);
    free(text);
}
