/* The command layout draw: each blob as rows of one cache line, and each value as a cell. */
#include "io/print.h"
#include "io/svg.h"
#include "io/text_file.h"
#include "layout_job.h"

#include <inttypes.h>
#include <math.h>
#include <string.h>

enum { ROW_BYTES = 64, ROW_BITS = 8 * ROW_BYTES, BYTE_WIDTH = 16, ROW_HEIGHT = 34 };
enum { MARGIN = 24, LEFT = 72, RIGHT = LEFT + ROW_BYTES * BYTE_WIDTH, WIDTH = RIGHT + MARGIN };
enum { LINE_HEIGHT = 22, BLOB_HEADING = 30, MOST_BYTES = 1 << 18, MOST_CELLS = 1 << 16 };
#define LETTER_WIDTH 6.7 /* of the monospace font at 11 pixels */

/* Hues a golden angle apart keep neighbours distinct, however many there are. */
static phrase colour_of(int field, bool strong) {
    const double hue = fmod(205 + 137.508 * field, 360) / 30, light = strong ? 0.66 : 0.86;
    phrase colour = {"#"};
    for (int channel = 0; channel < 3; channel++) {
        const double k = fmod(hue + 8 * channel, 12);
        const double value = light - 0.7 * (1 - light) * fmax(-1, fmin(fmin(k - 3, 9 - k), 1));
        phrase_add(&colour, "%02x", (int)lround(255 * value));
    }
    return colour;
}

static int64_t rows_of(int64_t bytes) {
    return (bytes + ROW_BYTES - 1) / ROW_BYTES;
}

static int64_t copies_of(const layout_job *task, const mbd_field *field) {
    const bool shared = task->plan->segments[field->segment].arrangement == MBD_ONE;
    return shared && task->records ? 1 : task->records;
}

/* The end of a name says the most, so that is what a narrow cell keeps. */
static phrase fitted(const char *name, double width) {
    const size_t letters = (size_t)fmax((width - 2) / LETTER_WIDTH, 0), length = strlen(name);
    phrase label = {0};
    const char *tail = name + (length > letters ? length - letters + 1 : 0);
    while (tail < name + length && (*tail & 0xc0) == 0x80)
        tail++;
    if (length <= letters || letters >= 4)
        phrase_add(&label, "%s%s", length > letters ? "\xe2\x80\xa6" : "", tail);
    return label;
}

typedef struct cell {
    int field;
    int64_t record; /* -1 for all of them */
    int byte;       /* of a split value, or -1 */
    int64_t bit, bits;
} cell;

static void draw_labels(FILE *out, const char *path, const cell *value, double middle, double y,
                        double width) {
    phrase record = {0}, name = fitted(path, width);
    if (value->record < 0)
        phrase_add(&record, "all");
    else
        phrase_add(&record, "%" PRId64, value->record);
    if (value->byte >= 0 && !*name.text)
        phrase_add(&name, "b%d", value->byte);
    if (*name.text)
        svg_text(out, middle, y + 14, "class=\"name\"", name.text);
    if ((double)strlen(record.text) * (LETTER_WIDTH - 1) <= width)
        svg_text(out, middle, y + 27, "class=\"index\"", record.text);
}

/* A value that crosses the end of a row goes on in the next. */
static void draw_cell(FILE *out, const mbd_plan *plan, const cell *value, double top) {
    const char *path = plan->fields[value->field].path;
    fputs("<g><title>", out);
    svg_escaped(out, path);
    if (value->record >= 0)
        fprintf(out, " of record %" PRId64, value->record);
    fprintf(out, ": %" PRId64 " bits at byte %.10g</title>\n", value->bits, (double)value->bit / 8);
    for (int64_t bit = value->bit, end = bit + value->bits; bit < end;) {
        const int64_t row = bit / ROW_BITS, row_end = (row + 1) * ROW_BITS;
        const int64_t stop = end < row_end ? end : row_end;
        const double x = LEFT + (double)(bit % ROW_BITS) * BYTE_WIDTH / 8;
        const double y = top + (double)row * ROW_HEIGHT;
        const double width = (double)(stop - bit) * BYTE_WIDTH / 8;
        fprintf(
            out,
            "<rect class=\"cell\" x=\"%g\" y=\"%.0f\" width=\"%g\" height=\"%d\" fill=\"%s\"/>\n",
            x, y, width, ROW_HEIGHT, colour_of(value->field, value->record <= 0).text);
        draw_labels(out, path, value, x + width / 2, y, width);
        bit = stop;
    }
    fputs("</g>\n", out);
}

static void draw_field(FILE *out, const layout_job *task, int index, double top) {
    const mbd_field *field = &task->plan->fields[index];
    const mbd_segment *segment = &task->plan->segments[field->segment];
    const bool split = !segment->word_bytes && field->plane != 1;
    const int64_t plane = field->plane ? field->plane : task->slots;
    for (int64_t record = 0; record < copies_of(task, field); record++) {
        cell value = {index, segment->arrangement == MBD_ONE ? -1 : record, -1,
                      layout_bit_of(task, index, record),
                      segment->word_bytes ? field->bits : 8 * field->bytes};
        if (!split)
            draw_cell(out, task->plan, &value, top);
        for (int byte = 0; split && byte < field->bytes; byte++) {
            const cell part = {index, value.record,
                               field->byteswap ? field->bytes - 1 - byte : byte,
                               value.bit + 8 * plane * byte, 8};
            draw_cell(out, task->plan, &part, top);
        }
    }
}

/* Takes the blob's first segment, and returns the next one's. */
static const mbd_segment *draw_blob(FILE *out, const layout_job *task, const mbd_segment *segment,
                                    double top) {
    const int blob = segment->blob;
    const mbd_plan *plan = task->plan;
    const int64_t bytes = task->blob_bytes[blob];
    for (int64_t start = 0; start < bytes; start += ROW_BYTES) {
        const double y = top + (double)rows_of(start) * ROW_HEIGHT;
        const int64_t length = bytes - start < ROW_BYTES ? bytes - start : ROW_BYTES;
        fprintf(out,
                "<rect class=\"cell\" x=\"%d\" y=\"%.0f\" width=\"%d\" height=\"%d\" "
                "fill=\"url(#unused)\"/>\n"
                "<text class=\"offset\" x=\"%d\" y=\"%.0f\">%" PRId64 "</text>\n",
                LEFT, y, (int)length * BYTE_WIDTH, ROW_HEIGHT, LEFT - 8, y + 21, start);
    }
    int64_t used_bits = 0;
    int fields = 0;
    const char *last = "";
    for (; segment < plan->segments + plan->segment_count && segment->blob == blob; segment++)
        for (int i = 0; i < segment->member_count; i++) {
            const mbd_field *field = &plan->fields[segment->members[i]];
            draw_field(out, task, segment->members[i], top);
            used_bits += copies_of(task, field) * field->bits;
            last = field->path;
            fields++;
        }
    phrase heading = {0};
    phrase_add(&heading, "Blob %d: %s%s%s", blob, fields == 1 ? last : "", fields == 1 ? ", " : "",
               size_text(bytes).text);
    if (used_bits < 8 * bytes)
        phrase_add(&heading, ", %.3g%% unused", 100 - 12.5 * (double)used_bits / (double)bytes);
    svg_text(out, LEFT, top - 7, "class=\"heading\"", heading.text);
    return segment;
}

/* Returns the height of the legend, and with a NULL stream only measures it. */
static double draw_legend(FILE *out, const mbd_plan *plan, double top) {
    double x = LEFT, y = 0;
    for (int i = 0; i < plan->field_count; i++) {
        const mbd_field *field = &plan->fields[i];
        phrase label = fitted(field->path, 400);
        phrase_add(&label, ": %s", layout_encoding(plan, field).text);
        const double width = 40 + LETTER_WIDTH * (double)strlen(label.text);
        if (x + width > RIGHT) {
            x = LEFT;
            y += LINE_HEIGHT;
        }
        if (out) {
            fprintf(out,
                    "<rect class=\"cell\" x=\"%.0f\" y=\"%.0f\" width=\"14\" height=\"14\" "
                    "fill=\"%s\"/>\n",
                    x, top + y, field->segment < 0 ? "none" : colour_of(i, true).text);
            svg_text(out, x + 19, top + y + 11, "class=\"key\"", label.text);
        }
        x += width;
    }
    return y + LINE_HEIGHT;
}

static void draw_title(FILE *out, const layout_job *task) {
    char text[120];
    const bool cut =
        mbd_printable(text, sizeof text, task->plan->text, strlen(task->plan->text)) >= sizeof text;
    phrase title = {0}, rules = {0};
    phrase_add(&title, "%" PRId64 " record%s of %s in %s", task->records, plural(task->records),
               fitted(task->declaration->type, 500).text, size_text(task->bytes).text);
    phrase_add(&rules, "%s%s", text, cut ? "..." : "");
    svg_text(out, LEFT, 36, "class=\"title\"", title.text);
    svg_text(out, LEFT, 59, "class=\"rules\"", rules.text);
    svg_text(out, LEFT, 80, "class=\"note\"",
             "A row is a cache line. Each value shows its record's number, record 0 is darker, and "
             "unused bytes are hatched.");
}

static bool draw(FILE *out, const void *subject) {
    const layout_job *task = subject;
    const double legend_top = 96;
    double y = legend_top + draw_legend(NULL, task->plan, 0), height = y + MARGIN;
    for (int blob = 0; blob < task->plan->blob_count; blob++)
        height += BLOB_HEADING + (double)rows_of(task->blob_bytes[blob]) * ROW_HEIGHT;
    fprintf(
        out,
        "<svg xmlns=\"http://www.w3.org/2000/svg\" width=\"%d\" height=\"%.0f\" "
        "viewBox=\"0 0 %d %.0f\" font-family=\"sans-serif\" font-size=\"12\" fill=\"#1b1f24\">\n"
        "<style>\n"
        ".title{font-size:18px;font-weight:bold}.heading{font-weight:bold}.note{fill:#57606a}\n"
        ".rules,.key,.name,.index,.offset{font-family:monospace;font-size:11px}\n"
        ".rules{font-size:14px}.name,.index{text-anchor:middle}\n"
        ".index{font-size:9px;fill:#3d444d}.offset{text-anchor:end;fill:#57606a}\n"
        ".cell{stroke:#6e7781;stroke-width:.6}\n"
        "</style>\n"
        "<pattern id=\"unused\" width=\"6\" height=\"6\" patternUnits=\"userSpaceOnUse\">"
        "<path d=\"M0 6L6 0\" stroke=\"#afb8c1\"/></pattern>\n"
        "<rect width=\"100%%\" height=\"100%%\" fill=\"white\"/>\n",
        WIDTH, height, WIDTH, height);
    draw_title(out, task);
    draw_legend(out, task->plan, legend_top);
    const mbd_segment *segment = task->plan->segments;
    for (int blob = 0; blob < task->plan->blob_count; blob++) {
        segment = draw_blob(out, task, segment, y + BLOB_HEADING);
        y += BLOB_HEADING + (double)rows_of(task->blob_bytes[blob]) * ROW_HEIGHT;
    }
    fputs("</svg>\n", out);
    return true;
}

/* Enough for two blocks of a small record, and one of a large. */
static int64_t usual_records(const mbd_plan *plan) {
    const int blocks = plan->field_count > 32 ? 1 : 2;
    int64_t lanes = 4;
    for (int i = 0; i < plan->segment_count; i++)
        lanes = plan->segments[i].lanes > lanes ? plan->segments[i].lanes : lanes;
    return blocks * lanes;
}

static bool draw_layout(layout_job *task) {
    const char *path = task->work->given[OPTION_PICTURE].text;
    if (!layout_check_output(task, OPTION_PICTURE) ||
        !layout_plan(task, task->work->given[OPTION_LAYOUT].text) ||
        !layout_measure(task, usual_records(task->plan)))
        return false;
    if (task->bytes > MOST_BYTES || task->records > MOST_CELLS / task->plan->field_count)
        return FAIL("a picture holds up to %d values in %s, and this has %" PRId64
                    " records in %s: give a smaller --count",
                    MOST_CELLS, size_text(MOST_BYTES).text, task->records,
                    size_text(task->bytes).text);
    return path ? text_file_write(path, draw, task) : draw(stdout, task);
}

bool run_layout_draw(job *work) {
    return svg_check_name(work->command->name, "--output", work->given[OPTION_PICTURE].text) &&
           layout_run(work, draw_layout);
}
