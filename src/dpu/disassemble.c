/* From an executable back to source. */
#include <membound/text.h>

#include <inttypes.h>

#include "base/dictionary.h"
#include "base/options.h"
#include "dpu/program.h"
#include "dpu/scan.h"

enum { BYTES_PER_LINE = 16, COMMENT_COLUMN = 48 };

typedef struct lister {
    const mbd_dpu_program *program;
    FILE *out;
    bool listing;
    bool *keeps_name; /* for each symbol */
    bool *is_target;  /* for each instruction */
} lister;

/* Prints the name of an instruction that is jumped to, and returns the bytes printed. */
typedef int target_printer(const void *context, FILE *out, uint32_t index);

static int print_operand(FILE *out, const dpu_operand *operand) {
    const int64_t value = operand->value;
    switch (operand->kind) {
    case OPERAND_NUMBER:
        /* Large constants are masks more often than counts. */
        if (value > UINT16_MAX || value < -(1 << 24))
            return fprintf(out, "0x%" PRIx32, (uint32_t)value);
        return fprintf(out, "%" PRId64, value);
    case OPERAND_REGISTER:
        return value < DPU_ZERO ? fprintf(out, "r%" PRId64, value)
                                : fprintf(out, "%s", mbd_dpu_fixed_registers[value - DPU_ZERO]);
    case OPERAND_PAIR:
        return fprintf(out, "d%" PRId64, value);
    case OPERAND_CHECKED:
        return fprintf(out, "s%" PRId64, value);
    case OPERAND_ENDIAN:
        return fprintf(out, "%s", value ? "!big" : "!little");
    default:
        return fprintf(out, "%s", mbd_dpu_condition_names[operand->condition]);
    }
}

static bool names_instruction(const mbd_dpu_program *program, const dpu_operand *operand) {
    return operand->is_target && operand->value >= 0 && operand->value < program->info.instructions;
}

static int print_instruction(FILE *out, const mbd_dpu_program *program, uint32_t index,
                             target_printer *print_target, const void *context) {
    dpu_spelling spelling;
    if (!mbd_dpu_spell(program->code[index], &spelling))
        return fprintf(out, ".quad 0x%012" PRIx64, program->code[index]);
    int length = fprintf(out, "%s", spelling.mnemonic);
    for (int i = 0; i < spelling.count; i++) {
        const dpu_operand *operand = &spelling.operands[i];
        length += fprintf(out, "%s", i ? ", " : " ");
        length += names_instruction(program, operand)
                      ? print_target(context, out, (uint32_t)operand->value)
                      : print_operand(out, operand);
    }
    return length;
}

static int print_place(const void *program, FILE *out, uint32_t index) {
    char place[DPU_TEXT_BYTES];
    mbd_dpu_name_place(program, index, place);
    return fprintf(out, "%s", place);
}

void mbd_dpu_show_instruction(const mbd_dpu_program *program, uint32_t index,
                              char text[DPU_TEXT_BYTES]) {
    memset(text, 0, DPU_TEXT_BYTES);
    FILE *out = fmemopen(text, DPU_TEXT_BYTES - 1, "w");
    if (!out)
        return;
    (void)print_instruction(out, program, index, print_place, program);
    (void)fclose(out);
}

/* ---- Names ---- */

#define INVENTED "symbol."

static bool is_plain_name(const char *name) {
    dpu_span rest = span_of(name);
    const dpu_span word = mbd_dpu_take_word(&rest);
    dpu_operand unused;
    return span_is(word, name) && !is_digit(*name) && !span_is(word, ".") &&
           !span_starts(word, ".L") && !span_starts(word, INVENTED) &&
           mbd_printable(NULL, 0, name, strlen(name)) == strlen(name) &&
           !mbd_dpu_parse_register(word, &unused.kind, &unused.value);
}

/* The assembler defines this one by itself. */
static bool is_heap(const mbd_dpu_symbol *symbol) {
    return symbol->space == MBD_DPU_MRAM && strcmp(symbol->name, DPU_MRAM_HEAP) == 0;
}

static bool misuses_reserved_name(const mbd_dpu_symbol *symbol) {
    if (strcmp(symbol->name, "__bootstrap") == 0)
        return symbol->space != MBD_DPU_IRAM || symbol->address;
    return strcmp(symbol->name, DPU_MRAM_HEAP) == 0 && !is_heap(symbol);
}

/* A symbol is renamed if the assembler would misread its name, or an earlier one has taken it. */
static mbd_status choose_names(lister *list, mbd_error *error) {
    mbd_dictionary taken = {0};
    const mbd_dpu_program_info *info = &list->program->info;
    int i = 0;
    for (; i < info->symbol_count; i++) {
        const mbd_dpu_symbol *symbol = &info->symbols[i];
        bool *seen = mbd_dictionary_add(&taken, mbd_dpu_hash(span_of(symbol->name)), 1, error);
        if (!seen)
            break;
        list->keeps_name[i] =
            !*seen && is_plain_name(symbol->name) && !misuses_reserved_name(symbol);
        *seen = true;
    }
    mbd_dictionary_clear(&taken);
    return i == info->symbol_count ? MBD_OK : MBD_ERROR_MEMORY;
}

static int print_name(const lister *list, const mbd_dpu_symbol *symbol) {
    const ptrdiff_t index = symbol - list->program->symbols;
    return list->keeps_name[index] ? fprintf(list->out, "%s", symbol->name)
                                   : fprintf(list->out, INVENTED "%td", index);
}

static const mbd_dpu_symbol *label_exactly_at(const lister *list, uint32_t index) {
    const mbd_dpu_symbol *label = mbd_dpu_label_at(list->program, index);
    return label && label->address == index ? label : NULL;
}

static int print_label(const void *list, FILE *out, uint32_t index) {
    const mbd_dpu_symbol *label = label_exactly_at(list, index);
    return label ? print_name(list, label) : fprintf(out, ".L%" PRIu32, index);
}

/* Prints the labels at one address, and moves `next` past them. */
static void print_labels(const lister *list, const mbd_dpu_symbol **next, mbd_dpu_space space,
                         uint32_t address) {
    const mbd_dpu_symbol *end = list->program->symbols + list->program->info.symbol_count;
    for (; *next < end && (*next)->space == space && (*next)->address == address; ++*next) {
        if (is_heap(*next))
            continue;
        (void)print_name(list, *next);
        (void)fputs(":\n", list->out);
        if (space == MBD_DPU_IRAM)
            continue;
        (void)fputs("    .size ", list->out);
        (void)print_name(list, *next);
        (void)fprintf(list->out, ", %" PRIu32 "\n", (*next)->bytes);
    }
}

/* ---- Code and data ---- */

static void list_code(lister *list, const mbd_dpu_symbol **next) {
    const mbd_dpu_program *program = list->program;
    const uint32_t count = (uint32_t)program->info.instructions;
    for (uint32_t index = 0; index < count; index++) {
        dpu_spelling spelling;
        if (mbd_dpu_spell(program->code[index], &spelling))
            for (int i = 0; i < spelling.count; i++)
                if (names_instruction(program, &spelling.operands[i]))
                    list->is_target[spelling.operands[i].value] = true;
    }
    (void)fprintf(list->out, "// For the %s chip.\n    .text\n",
                  mbd_dpu_chip_describe(program->info.chip)->name);
    for (uint32_t index = 0; index < count; index++) {
        print_labels(list, next, MBD_DPU_IRAM, index);
        if (list->is_target[index] && !label_exactly_at(list, index))
            (void)fprintf(list->out, ".L%" PRIu32 ":\n", index);
        (void)fputs("    ", list->out);
        const int length = print_instruction(list->out, program, index, print_label, list);
        if (list->listing)
            (void)fprintf(list->out, "%*s // %4" PRIu32 "  %012" PRIx64,
                          (int)mbd_max(COMMENT_COLUMN - length, 0), "", index,
                          program->code[index]);
        (void)fputc('\n', list->out);
    }
    print_labels(list, next, MBD_DPU_IRAM, count);
}

/* `image` is NULL where memory has no initial contents. */
static void list_bytes(FILE *out, const uint8_t *image, uint32_t at, uint32_t end) {
    while (at < end) {
        uint32_t zeros = image ? 0 : end - at;
        while (at + zeros < end && !image[at + zeros])
            zeros++;
        if (zeros >= BYTES_PER_LINE || at + zeros == end) {
            (void)fprintf(out, "    .zero %" PRIu32 "\n", zeros);
            at += zeros;
            continue;
        }
        for (int i = 0; i < BYTES_PER_LINE && at < end; i++)
            (void)fprintf(out, "%s%d", i ? ", " : "    .byte ", image[at++]);
        (void)fputc('\n', out);
    }
}

/* A stretch of a space, and the section that the assembler puts there. */
typedef struct stretch {
    const char *section;
    uint32_t end;
    bool has_contents;
} stretch;

static void list_space(lister *list, const mbd_dpu_symbol **next, mbd_dpu_space space, uint32_t at,
                       const stretch *stretches, size_t count, const uint8_t *image) {
    const mbd_dpu_symbol *last = list->program->symbols + list->program->info.symbol_count;
    for (const stretch *part = stretches; part < stretches + count; part++) {
        if (at < part->end)
            (void)fprintf(list->out, "\n    .section %s\n", part->section);
        while (at < part->end) {
            print_labels(list, next, space, at);
            const bool has_label = *next < last && (*next)->space == space && (*next)->address > at;
            const uint32_t stop =
                has_label ? (uint32_t)mbd_min((*next)->address, part->end) : part->end;
            list_bytes(list->out, part->has_contents ? image : NULL, at, stop);
            at = stop;
        }
    }
    while (*next < last && (*next)->space == space)
        ++*next;
}

/* The assembler begins each of its regions at a multiple of 8. */
static uint32_t whole_words(int64_t address) {
    return (uint32_t)mbd_round_up(address, 8);
}

static mbd_status list_memory(lister *list, const mbd_dpu_symbol **next, mbd_dpu_space space,
                              mbd_error *error) {
    const mbd_dpu_program *program = list->program;
    const uint32_t used =
        whole_words(space == MBD_DPU_WRAM ? program->info.wram_bytes : program->info.mram_bytes);
    uint8_t *image = calloc(used + 1, 1);
    if (!image)
        return MBD_FAIL_MEMORY(error, used);
    int64_t first = used, loaded = 0;
    for (int i = 0; i < program->segment_count; i++) {
        const dpu_segment *segment = &program->segments[i];
        if (segment->space != space)
            continue;
        memcpy(image + segment->address, segment->data, segment->bytes);
        first = mbd_min(first, segment->address);
        loaded = mbd_max(loaded, segment->address + segment->bytes);
    }
    const uint32_t own_end = program->host_end ? program->host_start / 8 * 8 : whole_words(loaded);
    const stretch wram[] = {
        {".data.__sys_zero", (uint32_t)mbd_min(mbd_max(own_end, DPU_NULL_BYTES), used), true},
        {".dpu_host", whole_words(program->host_end), true},
        {".dpu_profiling", whole_words(loaded), true},
        {".noinit", used, false},
    };
    const stretch mram[] = {{".mram.noinit", (uint32_t)first / 8 * 8, false},
                            {".mram", used, true}};
    if (space == MBD_DPU_WRAM)
        list_space(list, next, space, 0, wram, MBD_COUNT(wram), image);
    else
        list_space(list, next, space, 0, mram, MBD_COUNT(mram), image);
    free(image);
    return MBD_OK;
}

static mbd_status list_program(FILE *out, void *context, mbd_error *error) {
    lister *list = context;
    list->out = out;
    const mbd_dpu_program *program = list->program;
    const mbd_dpu_symbol *next = program->symbols, *last = next + program->info.symbol_count;
    MBD_TRY(choose_names(list, error));
    list_code(list, &next);
    MBD_TRY(list_memory(list, &next, MBD_DPU_WRAM, error));
    MBD_TRY(list_memory(list, &next, MBD_DPU_MRAM, error));
    while (next < last && next->space == MBD_DPU_LOCKS && next->address < DPU_FIRST_LOCK)
        next++;
    list_space(list, &next, MBD_DPU_LOCKS, DPU_FIRST_LOCK,
               &(stretch){".atomic", program->lock_bits, false}, 1, NULL);
    for (const char *gap = "\n"; next < last; next++, gap = "") {
        if (is_heap(next))
            continue;
        (void)fprintf(list->out, "%s    .set ", gap);
        (void)print_name(list, next);
        (void)fprintf(list->out, ", %" PRIu32 "\n", next->address);
    }
    return MBD_OK;
}

mbd_status mbd_dpu_disassemble(const mbd_dpu_program *program, bool listing, char **text,
                               mbd_error *error) {
    MBD_REQUIRE(program, error);
    MBD_REQUIRE(text, error);
    const size_t flag_count = (size_t)program->info.symbol_count + program->info.instructions;
    bool *flags = calloc(flag_count, sizeof *flags);
    if (!flags)
        return MBD_FAIL_MEMORY(error, flag_count);
    lister list = {program, NULL, listing, flags, flags + program->info.symbol_count};
    const mbd_status status = mbd_text_make(list_program, &list, text, NULL, error);
    free(flags);
    return status;
}
