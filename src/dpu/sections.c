/* Which memory each section goes to, filling sections, and giving them their addresses. */
#include <inttypes.h>

#include "dpu/assembler.h"

enum {
    DMA_ALIGNMENT = 8,
    MAX_SECTION_BYTES = 1 << 30,
};

const dpu_region_info mbd_dpu_regions[] = {
    [REGION_TEXT] = {".text", MBD_DPU_IRAM, true},
    [REGION_LOCKS] = {".atomic", MBD_DPU_LOCKS, false},
    [REGION_DATA] = {".data", MBD_DPU_WRAM, true},
    [REGION_HOST] = {DPU_HOST_SECTION, MBD_DPU_WRAM, true},
    [REGION_LATE_DATA] = {".data.__sys_profiling", MBD_DPU_WRAM, true},
    [REGION_WRAM_NOINIT] = {".noinit", MBD_DPU_WRAM, false},
    [REGION_MRAM_NOINIT] = {".mram.noinit", MBD_DPU_MRAM, false},
    [REGION_MRAM] = {".mram", MBD_DPU_MRAM, true},
};

/* The first whose prefix fits decides. */
static const struct rule {
    const char *prefix;
    dpu_region region;
    dpu_turn turn;
} rules[] = {
    {".text.__bootstrap", REGION_TEXT, TURN_FIRST},
    {".text", REGION_TEXT, TURN_IN_ORDER},
    {".atomic", REGION_LOCKS, TURN_IN_ORDER},
    {".dpu_host", REGION_HOST, TURN_IN_ORDER},
    {DPU_HOST_SECTION, REGION_HOST, TURN_IN_ORDER},
    {".dpu_profiling", REGION_LATE_DATA, TURN_IN_ORDER},
    {".noinit", REGION_WRAM_NOINIT, TURN_IN_ORDER},
    {".data.__sys_zero", REGION_DATA, TURN_FIRST},
    /* The compiler reaches these with the short offset of a constant store. */
    {".data.immediate_memory", REGION_DATA, TURN_EARLY},
    {".data", REGION_DATA, TURN_IN_ORDER},
    {".rodata", REGION_DATA, TURN_IN_ORDER},
    {".bss", REGION_DATA, TURN_IN_ORDER},
    {".mram.noinit", REGION_MRAM_NOINIT, TURN_IN_ORDER},
    {".mram", REGION_MRAM, TURN_IN_ORDER},
    {".debug", REGION_DISCARDED, TURN_IN_ORDER},
    {".stack_sizes", REGION_DISCARDED, TURN_IN_ORDER},
    {".note", REGION_DISCARDED, TURN_IN_ORDER},
    {".comment", REGION_DISCARDED, TURN_IN_ORDER},
};

static mbd_status classify(dpu_assembler *as, dpu_span name, dpu_span flags, dpu_section *section) {
    for (const struct rule *rule = rules; rule < rules + MBD_COUNT(rules); rule++)
        if (span_starts(name, rule->prefix)) {
            section->region = rule->region;
            section->turn = rule->turn;
            return MBD_OK;
        }
    if (!memchr(flags.at, 'a', span_length(flags)))
        return DPU_FAIL(
            as,
            "unknown section '%.*s'; use .text, .data, .bss, .noinit, .dpu_host, .mram, "
            ".mram.noinit or .atomic",
            SPAN_TEXT(name));
    section->region = memchr(flags.at, 'x', span_length(flags)) ? REGION_TEXT : REGION_DATA;
    section->turn = TURN_IN_ORDER;
    return MBD_OK;
}

mbd_status mbd_dpu_enter_section(dpu_assembler *as, dpu_span name, dpu_span flags) {
    void *record = NULL;
    MBD_TRY(mbd_dpu_record(as, NAMES_SECTION, name, 0, &record));
    if (!record) {
        MBD_TRY(mbd_dpu_record(as, NAMES_SECTION, name, sizeof *as->section, &record));
        MBD_TRY(classify(as, name, flags, record));
        /* NOLINTNEXTLINE(bugprone-sizeof-expression): it is a list of pointers */
        MBD_APPEND(as->sections, record, as->error);
    }
    as->section = record;
    return MBD_OK;
}

mbd_status mbd_dpu_here(dpu_assembler *as, dpu_value *value) {
    dpu_section *section = as->section;
    if (section->region == REGION_DISCARDED)
        return DPU_FAIL(as, "a section of debugging information has no addresses");
    const uint32_t unit = mbd_dpu_unit(mbd_dpu_regions[section->region].space);
    if (section->filled % unit)
        return DPU_FAIL(as, "the data before this line are not a whole number of instructions");
    *value = (dpu_value){.section = section, .number = section->filled / unit};
    return MBD_OK;
}

mbd_status mbd_dpu_emit(dpu_assembler *as, uint64_t value, int width, int64_t count) {
    dpu_section *section = as->section;
    if (section->region == REGION_DISCARDED)
        return MBD_OK;
    if (count < 0 || count > (MAX_SECTION_BYTES - section->filled) / width)
        return DPU_FAIL(
            as, "a count of %" PRId64 " is negative, or too large for any memory of a DPU", count);
    const int64_t start = section->filled;
    section->filled += count * width;
    if (as->pass == 1)
        return MBD_OK;
    const dpu_region_info *region = &mbd_dpu_regions[section->region];
    if (section->filled > section->size)
        return DPU_FAIL(as, "the section grew, as a later definition changed what it holds");
    if (value && !region->has_contents)
        return DPU_FAIL(as, "%s has no initial contents, so it takes only zeros", region->name);
    for (int64_t at = start; value && at < section->filled; at += width)
        memcpy(as->images[region->space] + section->address + at, &value, (size_t)width);
    return MBD_OK;
}

mbd_status mbd_dpu_align(dpu_assembler *as, int64_t alignment, uint8_t fill) {
    dpu_section *section = as->section;
    section->alignment = mbd_max(section->alignment, alignment);
    const int64_t gap = mbd_round_up(section->filled, alignment) - section->filled;
    if (section->region != REGION_TEXT)
        return mbd_dpu_emit(as, fill, 1, gap);
    uint64_t nop = 0;
    MBD_TRY(mbd_dpu_encode(&(dpu_spelling){.mnemonic = "nop"}, &nop, as->error));
    MBD_TRY(mbd_dpu_emit(as, 0, 1, gap % DPU_INSTRUCTION_BYTES));
    return mbd_dpu_emit(as, nop, DPU_INSTRUCTION_BYTES, gap / DPU_INSTRUCTION_BYTES);
}

static int64_t alignment_of(const dpu_section *section) {
    if (section->region == REGION_TEXT)
        return mbd_max(section->alignment, DPU_INSTRUCTION_BYTES);
    if (section->alignment)
        return section->alignment;
    return section->region == REGION_LOCKS ? 1 : DMA_ALIGNMENT;
}

static int64_t place_sections(dpu_assembler *as, dpu_region region, dpu_turn turn, int64_t at) {
    for (size_t i = 0; i < as->sections.count; i++) {
        dpu_section *section = as->sections.items[i];
        if (section->region != region || section->turn != turn)
            continue;
        section->address = mbd_round_up(at, alignment_of(section));
        section->size = section->filled;
        at = section->address + section->size;
    }
    return at;
}

/* A program starts at instruction 0, so __bootstrap must be there. */
static mbd_status check_start(dpu_assembler *as) {
    for (size_t i = 0; i < as->symbols.count; i++) {
        const dpu_symbol *symbol = as->symbols.items[i];
        const dpu_section *section = symbol->value.section;
        if (!section || strcmp(symbol->name, "__bootstrap") != 0 ||
            (section->region == REGION_TEXT && !section->address && !symbol->value.number))
            continue;
        as->place = symbol->place;
        return DPU_FAIL(as, "__bootstrap must be the first instruction; begin the section "
                            ".text.__bootstrap with it");
    }
    return MBD_OK;
}

static void put_bootstrap_first(dpu_assembler *as) {
    for (size_t i = 0; i < as->symbols.count; i++) {
        const dpu_symbol *symbol = as->symbols.items[i];
        if (strcmp(symbol->name, "__bootstrap") != 0)
            continue;
        for (size_t j = 0; j < as->sections.count; j++)
            if (as->sections.items[j]->region == REGION_TEXT)
                as->sections.items[j]->turn =
                    as->sections.items[j] == symbol->value.section ? TURN_FIRST : TURN_IN_ORDER;
    }
}

mbd_status mbd_dpu_lay_out(dpu_assembler *as) {
    put_bootstrap_first(as);
    int64_t used[MBD_DPU_CONSTANT] = {0}, filled[MBD_DPU_CONSTANT] = {0};
    for (dpu_region region = REGION_TEXT; region < REGION_DISCARDED; region++) {
        const mbd_dpu_space space = mbd_dpu_regions[region].space;
        const int64_t start = used[space];
        int64_t at = region == REGION_LOCKS ? DPU_FIRST_LOCK : start;
        for (dpu_turn turn = TURN_FIRST; turn <= TURN_LAST; turn++) {
            at = place_sections(as, region, turn, at);
            at = region == REGION_DATA ? mbd_max(at, DPU_NULL_BYTES) : at;
        }
        /* The loader and the DMA engine move whole words. */
        used[space] = region == REGION_LOCKS ? at : mbd_round_up(at, DMA_ALIGNMENT);
        as->regions[region] = (struct dpu_extent){start, used[space]};
        if (mbd_dpu_regions[region].has_contents && used[space] > start)
            filled[space] = used[space];
    }
    MBD_TRY(check_start(as));
    MBD_TRY(mbd_dpu_check_room(as->options.chip, used, as->error));
    for (mbd_dpu_space space = MBD_DPU_IRAM; space < MBD_DPU_CONSTANT; space++)
        if (!(as->images[space] = mbd_dpu_keep(as, (size_t)filled[space] + 1)))
            return MBD_ERROR_MEMORY;
    return MBD_OK;
}
