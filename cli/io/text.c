#include "text.h"

#include "report.h"
#include "separators.h"

#include <ctype.h>
#include <inttypes.h>
#include <limits.h>
#include <stdlib.h>
#include <strings.h>

enum { LONGEST_QUOTE = 40, DEEPEST = MBD_MAX_RANK - 1 };

typedef struct reader {
    input *out;
    const char *at;
    const char *end;
    int64_t line;
    int64_t limit;
    int depth;
    size_t value_bytes;
    int64_t value_room;
    int64_t row_room;
    /* Whether every separator so far could mark thousands, and the first that could. */
    bool only_thousands;
    span first_thousands;
    int64_t first_thousands_line;
} reader;

typedef struct extent {
    int rank;
    int64_t shape[MBD_MAX_RANK];
} extent;

/* The lists inside one pair of brackets, or the rows of the whole text. */
typedef struct siblings {
    int64_t count;
    extent each;
} siblings;

/* A line, or the inside of a pair of brackets, as it is being read. */
typedef struct sequence {
    siblings *lists;
    int64_t numbers;
    bool has_lists;
    bool has_marks;
    written last;
    int64_t last_line;
    separators separators;
} sequence;

/* There may be one for each value, so what is set before it is used is not cleared. */
static void start_sequence(sequence *row, siblings *lists) {
    row->lists = lists;
    row->numbers = 0;
    row->has_lists = row->has_marks = false;
    row->separators.used = row->separators.doubted = 0;
}

/* The start of a long text, cut between characters. */
static phrase quoted(span text) {
    size_t length = text.length;
    if (length > LONGEST_QUOTE)
        for (length = LONGEST_QUOTE; length && (text.start[length] & 0xc0) == 0x80;)
            length--;
    phrase quote = {0};
    phrase_add(&quote, "'%.*s%s'", (int)length, text.start, length < text.length ? "..." : "");
    return quote;
}

#define FAIL_AT(from, line, culprit, fault) \
    FAIL("%s: line %" PRId64 ": %s %s", (from)->out->name, line, quoted(culprit).text, fault)

static bool is_one_of(char character, const char *set) {
    return character && strchr(set, character);
}

static bool at_line_end(const reader *from) {
    return !*from->at || *from->at == '\n' || *from->at == '\r';
}

static span rest_of_line(const char *at) {
    return (span){at, strcspn(at, "\r\n")};
}

static bool ends_word(char character) {
    static const bool ends[UCHAR_MAX + 1] = {
        ['\0'] = true, [' '] = true, ['\t'] = true, ['\r'] = true, ['\n'] = true, [','] = true,
        [';'] = true,  ['['] = true, [']'] = true,  ['('] = true,  [')'] = true};
    return ends[(unsigned char)character];
}

static span word_at(const char *at) {
    const char *end = at;
    while (!ends_word(*end))
        end++;
    return (span){at, (size_t)(end - at)};
}

/* A spreadsheet's #N/A or #DIV/0! stands for a value, so it must not pass as a comment. */
static bool is_comment(const char *at) {
    if (*at != '#')
        return false;
    const span word = word_at(at);
    const size_t capitals = strspn(at + 1, "ABCDEFGHIJKLMNOPQRSTUVWXYZ/0");
    return !span_equals(word, "#N/A") &&
           !(capitals && word.length == capitals + 2 && is_one_of(at[capitals + 1], "!?"));
}

static void next_line(reader *from) {
    if (*from->at)
        from->at += from->at[0] == '\r' && from->at[1] == '\n' ? 2 : 1;
    from->line++;
}

/* Skips spaces and a comment, and inside brackets goes on to later lines. */
static inline void skip_blanks(reader *from) {
    for (;; next_line(from)) {
        while (*from->at == ' ' || *from->at == '\t')
            from->at++;
        if (*from->at == '#' && is_comment(from->at))
            from->at += rest_of_line(from->at).length;
        if (!from->depth || !*from->at || !at_line_end(from))
            return;
    }
}

/* Skips to the next item, and returns how many commas and semicolons came before it. */
static inline int64_t skip_separators(reader *from) {
    int64_t marks = 0;
    for (skip_blanks(from); *from->at == ',' || *from->at == ';'; skip_blanks(from)) {
        from->at++;
        marks++;
    }
    return marks;
}

static bool grow(void *pointer, int64_t count, size_t item_bytes) {
    void *memory = NULL;
    memcpy(&memory, pointer, sizeof memory);
    memory = resize(memory, count, item_bytes);
    if (memory)
        memcpy(pointer, &memory, sizeof memory);
    return memory != NULL;
}

static bool end_row(reader *from, int64_t line) {
    input *out = from->out;
    if (out->rows + 1 == from->row_room) {
        from->row_room *= 2;
        if (!grow(&out->starts, from->row_room, sizeof *out->starts) ||
            !grow(&out->lines, from->row_room, sizeof *out->lines))
            return false;
    }
    out->lines[out->rows++] = line;
    out->starts[out->rows] = out->count;
    return true;
}

static void add_sibling(reader *from, siblings *lists, const extent *added) {
    if (lists->count++ == 0)
        lists->each = *added;
    else if (lists->each.rank != added->rank ||
             memcmp(lists->each.shape, added->shape, sizeof(int64_t) * (size_t)added->rank) != 0)
        from->out->ragged = true;
}

static void add_row_of(reader *from, siblings *lists, int64_t numbers) {
    if (lists->count && lists->each.rank == 1 && lists->each.shape[0] == numbers)
        lists->count++;
    else
        add_sibling(from, lists, &(extent){1, {numbers}});
}

static extent extent_of(const siblings *lists) {
    extent whole = {lists->each.rank + 1, {lists->count}};
    memcpy(whole.shape + 1, lists->each.shape, sizeof(int64_t) * (size_t)lists->each.rank);
    return whole;
}

static const char ambiguous[] =
    "is ambiguous: write numbers with a decimal point and no thousands separator, put one kind of "
    "separator between them, and give each row a line";

/* Adds advice to the fault of a word that is no number. */
static const char *explain(span word, const char *fault) {
    if (!word.length)
        return "is a missing value";
    if (span_equals(word, "..."))
        return "stands for values that were left out: save the array with numpy.save";
    if (is_number(word))
        return fault;
    for (size_t i = 0; i < word.length; i++)
        if (!isascii(word.start[i]))
            return "is not a number: use ASCII digits, signs and spaces";
    const bool numeric = strspn(word.start, "+-0123456789.,'_ ") >= word.length;
    return numeric && isdigit((unsigned char)word.start[word.length - 1])
               ? "is not a number: use a decimal point and no thousands separator"
               : fault;
}

/* Where points mark thousands, 2.000 is the id 2000. */
static bool may_be_thousands(const numeral *parts, int64_t value, int64_t limit) {
    return parts->fraction.length == 3 && !parts->has_exponent && value > 0 && value < 1000 &&
           value * 1000 < limit;
}

static inline bool check_neighbours(reader *from, sequence *row, const written *word) {
    span doubt;
    const joint found =
        separators_add(&row->separators, &row->last, word, from->out->format == MBD_I64, &doubt);
    if (found.is_ambiguous)
        return FAIL_AT(from, from->line, doubt, ambiguous);
    from->out->tight_commas |= found.as_decimal;
    from->only_thousands &= found.as_thousands;
    if (from->only_thousands && !from->first_thousands.length) {
        from->first_thousands =
            (span){row->last.text.start, row->last.text.length + 1 + word->text.length};
        from->first_thousands_line = from->line;
    }
    return true;
}

/* `digits` is the word without its quotes, and `parts` is NULL unless those make a numeral. */
static inline bool add_number(reader *from, sequence *row, const written *word, span digits,
                              const numeral *parts) {
    input *out = from->out;
    if (out->count == from->value_room &&
        !grow(&out->values, from->value_room *= 2, from->value_bytes))
        return false;
    void *value = (char *)out->values + (size_t)out->count * from->value_bytes;
    const char *fault = parts ? numeral_value(digits, parts, out->format, value)
                              : number_parse(digits, out->format, value);
    if (fault)
        return FAIL_AT(from, from->line, digits, explain(digits, fault));
    if (out->format == MBD_I64 && parts && may_be_thousands(parts, *(int64_t *)value, from->limit))
        return FAIL_AT(from, from->line, digits,
                       "may have a decimal point or a thousands separator: write it with neither");
    if (row->numbers && row->last_line == from->line && !check_neighbours(from, row, word))
        return false;
    out->count++;
    row->numbers++;
    row->last = *word;
    row->last_line = from->line;
    return true;
}

static bool read_sequence(reader *from, sequence *row);
static bool read_item(reader *from, sequence *row);

static bool open_bracket(reader *from) {
    if (from->depth == DEEPEST)
        return FAIL("%s: line %" PRId64 ": brackets are nested more than %d deep", from->out->name,
                    from->line, DEEPEST);
    from->depth++;
    from->at++;
    from->out->bare = false;
    return true;
}

static bool close_bracket(reader *from, const char *opening, int64_t line) {
    if (*from->at != (*opening == '[' ? ']' : ')'))
        return FAIL_AT(from, line, rest_of_line(opening), "has no matching closing bracket");
    from->depth--;
    from->at++;
    return true;
}

static bool read_list(reader *from, sequence *outer) {
    const char *opening = from->at;
    const int64_t line = from->line;
    siblings lists = {0};
    sequence inner;
    start_sequence(&inner, &lists);
    if (!open_bracket(from) || !read_sequence(from, &inner) || !close_bracket(from, opening, line))
        return false;
    if (*opening == '(' && inner.numbers == 1 && !inner.has_marks)
        return FAIL_AT(from, line, ((span){opening, (size_t)(from->at - opening)}),
                       "may be a list or a negative number: use [ ] or a minus sign");
    const extent whole = inner.has_lists ? extent_of(&lists) : (extent){1, {inner.numbers}};
    add_sibling(from, outer->lists, &whole);
    outer->has_lists = true;
    return inner.has_lists || end_row(from, line);
}

/* The names that Python prints around a value: array(...), tensor(...), np.int64(...). */
static bool is_wrapper(span word) {
    const char *dot = memrchr(word.start, '.', word.length);
    const char *start = dot ? dot + 1 : word.start;
    char name[16];
    snprintf(name, sizeof name, "%.*s", (int)(word.start + word.length - start), start);
    mbd_format format = MBD_FORMAT_AUTO;
    return strcasecmp(name, "array") == 0 || strcmp(name, "tensor") == 0 ||
           strcmp(name, "list") == 0 || mbd_format_parse(name, &format, NULL) == MBD_OK;
}

/* Skips what follows the value in array([1, 2], shape=(2,), dtype=int32). */
static void skip_keywords(reader *from) {
    skip_separators(from);
    const span word = word_at(from->at);
    if (!memchr(word.start, '=', word.length))
        return;
    for (int64_t open = 0; *from->at && (open || *from->at != ')'); skip_blanks(from)) {
        open += (*from->at == '(') - (*from->at == ')');
        from->at++;
    }
}

static bool read_wrapped(reader *from, sequence *row) {
    const char *opening = from->at;
    const int64_t line = from->line;
    if (!open_bracket(from))
        return false;
    skip_blanks(from);
    if (!read_item(from, row))
        return false;
    skip_keywords(from);
    return close_bracket(from, opening, line);
}

static bool read_quoted(reader *from, sequence *row) {
    const char stops[] = {*from->at, '\r', '\n', '\0'};
    const span inside = {from->at + 1, strcspn(from->at + 1, stops)};
    if (inside.start[inside.length] != *from->at)
        return FAIL_AT(from, from->line, rest_of_line(from->at), "has no closing quote");
    const span word = {from->at, inside.length + 2};
    from->at += word.length;
    numeral parts;
    return add_number(from, row, &(written){.text = word}, inside,
                      numeral_split(inside, &parts) ? &parts : NULL);
}

static bool read_other_item(reader *from, sequence *row) {
    if (*from->at == '[' || *from->at == '(')
        return read_list(from, row);
    if (*from->at == '"' || *from->at == '\'')
        return read_quoted(from, row);
    const span word = word_at(from->at);
    from->at += word.length;
    if (*from->at == '(' && is_wrapper(word))
        return read_wrapped(from, row);
    return add_number(from, row, &(written){.text = word}, word, NULL);
}

static bool read_item(reader *from, sequence *row) {
    numeral parts;
    const span text = {from->at,
                       numeral_take((span){from->at, (size_t)(from->end - from->at)}, &parts)};
    if (!text.length || !ends_word(text.start[text.length]))
        return read_other_item(from, row);
    from->at += text.length;
    const written word = written_numeral(text, &parts);
    return add_number(from, row, &word, text, &parts);
}

/* Reads up to a closing bracket or the end of the text, and outside brackets the end of a line. */
static bool read_sequence(reader *from, sequence *row) {
    for (bool first = true;; first = false) {
        const char *gap = from->at;
        const int64_t line = from->line;
        const int64_t marks = skip_separators(from);
        row->has_marks |= marks > 0;
        /* Spreadsheets pad short rows with separators, so any number of them may trail. */
        if (at_line_end(from) || *from->at == ']' || *from->at == ')')
            return true;
        if (marks > !first)
            return FAIL_AT(from, line, rest_of_line(gap), "has a missing value");
        const char *item = from->at;
        if (!read_item(from, row))
            return false;
        if (row->numbers && row->has_lists)
            return FAIL_AT(from, from->line, rest_of_line(item),
                           "mixes values and lists: put every row in brackets");
    }
}

static bool is_missing_value(span word) {
    static const char *const words[] = {"na", "n/a", "null", "none", "true", "false"};
    for (size_t i = 0; i < COUNT_OF(words); i++)
        if (strlen(words[i]) == word.length && strncasecmp(word.start, words[i], word.length) == 0)
            return true;
    return false;
}

/* A header names columns: each field starts with a letter, and none is a value. */
static bool is_header(span line) {
    if (!line.length || line.start[0] == '#' || memchr(line.start, '[', line.length))
        return false;
    /* "Column 1,Column 2" has two fields, and "ids 1 2" has three. */
    const char *stops = strcspn(line.start, ",;\t\r\n") < line.length ? ",;\t\r\n" : " \r\n";
    const char *end = line.start + line.length;
    for (const char *at = line.start; at < end && !is_comment(at);) {
        at += *at == '"' || *at == '\'';
        const span word = {at, strcspn(at, " \t\r\n,;\"'")};
        const unsigned char initial = (unsigned char)*at;
        /* Letters beyond ASCII start at 0xc3, but 0xe2 starts dashes and the minus sign. */
        const bool letter =
            isalpha(initial) || initial == '_' || (initial > 0xc2 && initial != 0xe2);
        if (!letter || is_number(word) || is_missing_value(word) || memchr(at, '(', word.length))
            return false;
        at += strcspn(at, stops);
        at += strspn(at, " \t,;");
    }
    return true;
}

/* In a text such as 999 then 1,234, each line may be one id. Both readings must be valid. */
static bool check_thousands(const reader *from) {
    const input *out = from->out;
    if (out->format != MBD_I64 || !out->bare || !from->only_thousands ||
        !from->first_thousands.length)
        return true;
    const int64_t *values = out->values;
    for (int64_t row = 0; row < out->rows; row++) {
        double joined = 0;
        for (int64_t i = out->starts[row]; i < out->starts[row + 1]; i++)
            joined = joined * 1000 + (double)values[i];
        if (joined < 0 || joined >= (double)from->limit)
            return true;
    }
    return FAIL_AT(from, from->first_thousands_line, from->first_thousands,
                   "may be one number or two: remove the comma, or put a space after it");
}

/* Most long texts are lines of ids with no sign or padding, and the same one character between
 * them. Nothing in those is in doubt. Takes such a line and returns how many it has, or else 0. */
static int64_t take_plain_ids(reader *from) {
    input *out = from->out;
    int64_t *values = out->values, count = out->count;
    const char *at = from->at;
    char mark = '\0';
    bool like_thousands = from->only_thousands;
    for (;; at++) {
        const char *first = at;
        uint64_t id = 0;
        for (unsigned digit; (digit = (unsigned char)*at - '0') < 10; at++)
            id = id * 10 + digit;
        const size_t digits = (size_t)(at - first);
        if (digits == 0 || digits > 18 || (*first == '0' && digits > 1))
            return 0;
        if (count == from->value_room) {
            values = reallocarray(values, 2 * (size_t)count, sizeof *values);
            if (!values)
                return 0;
            out->values = values;
            from->value_room *= 2;
        }
        values[count++] = (int64_t)id;
        like_thousands &= mark ? digits == 3 : digits <= 3;
        if (*at == '\n' || *at == '\r' || !*at)
            break;
        if (mark ? *at != mark : *at != ' ' && *at != ',' && *at != '\t')
            return 0;
        mark = *at;
    }
    if (mark == ',' && like_thousands)
        return 0;
    from->only_thousands &= !mark;
    out->tight_commas |= mark == ',';
    from->at = at;
    const int64_t taken = count - out->count;
    out->count = count;
    return taken;
}

static bool read_lines(reader *from, siblings *rows) {
    input *out = from->out;
    span header = {0};
    int64_t header_line = 0;
    int64_t blank_line = 0;
    for (; *from->at; next_line(from)) {
        const int64_t line = from->line;
        const char *start = from->at;
        while (*start == ' ' || *start == '\t')
            start++;
        if (!rows->count && is_header(rest_of_line(start))) {
            if (header_line)
                return FAIL_AT(from, line, rest_of_line(start),
                               "is a second header: start all but one with #");
            header = rest_of_line(start);
            header_line = line;
            from->at = start + header.length;
            continue;
        }
        sequence row;
        start_sequence(&row, rows);
        row.numbers = out->format == MBD_I64 ? take_plain_ids(from) : 0;
        if (!row.numbers && !read_sequence(from, &row))
            return false;
        if (!at_line_end(from))
            return FAIL_AT(from, from->line, rest_of_line(from->at), "has no opening bracket");
        if (row.numbers) {
            add_row_of(from, rows, row.numbers);
            if (!end_row(from, line))
                return false;
        }
        if (row.numbers || row.has_lists)
            out->blank_line = blank_line;
        else if (rows->count && !blank_line && *start != '#')
            blank_line = line;
    }
    if (header_line && !rows->count)
        return FAIL_AT(from, header_line, header, "is not a number, and no values follow it");
    if (header_line)
        report("note: %s: line %" PRId64 ": skipped %s as a header", out->name, header_line,
               quoted(header).text);
    return true;
}

bool text_read(input *numbers, const char *text, int64_t limit) {
    static const char byte_order_mark[] = "\xef\xbb\xbf";
    if (strncmp(text, byte_order_mark, strlen(byte_order_mark)) == 0)
        text += strlen(byte_order_mark);
    if (!numbers->format)
        numbers->format = MBD_F32;
    reader from = {.out = numbers,
                   .at = text,
                   .end = text + strlen(text),
                   .line = 1,
                   .limit = limit,
                   .value_bytes = (size_t)mbd_format_row_bytes(numbers->format, 1),
                   .value_room = 64,
                   .row_room = 64,
                   .only_thousands = true};
    if (!grow(&numbers->values, from.value_room, from.value_bytes) ||
        !grow(&numbers->starts, from.row_room, sizeof *numbers->starts) ||
        !grow(&numbers->lines, from.row_room, sizeof *numbers->lines))
        return false;
    numbers->starts[0] = 0;
    numbers->bare = true;

    siblings rows = {0};
    if (!read_lines(&from, &rows) || !check_thousands(&from))
        return false;
    const extent whole = numbers->ragged   ? (extent){1, {numbers->count}}
                         : rows.count == 1 ? rows.each
                                           : extent_of(&rows);
    numbers->rank = whole.rank;
    memcpy(numbers->shape, whole.shape, sizeof whole.shape);
    return true;
}
