/* Reading an executable the way that the SDK's loader does: segments by their addresses. */
#include <elf.h>
#include <inttypes.h>
#include <stdlib.h>

#include "base/list.h"
#include "dpu/program.h"

#define DAMAGED(error, what) MBD_FAIL(error, MBD_ERROR_CONTENT, "the ELF file is damaged: " what)

enum { NAME_SHARING = 4 };

typedef struct reader {
    mbd_dpu_program *program;
    Elf32_Ehdr header;
    int64_t used[MBD_DPU_CONSTANT];
    int64_t stored, loaded; /* the bytes of all segments, in the file and in memory */
    int host_section;
    Elf32_Shdr symbols;
    mbd_error *error;
} reader;

static bool holds(const reader *in, uint64_t offset, uint64_t bytes) {
    return offset + bytes <= in->program->info.elf_bytes;
}

static mbd_dpu_space space_of(uint32_t address) {
    static const mbd_dpu_space downwards[] = {MBD_DPU_LOCKS, MBD_DPU_IRAM, MBD_DPU_MRAM};
    for (size_t i = 0; i < MBD_COUNT(downwards); i++)
        if (address >= mbd_dpu_elf_origin(downwards[i]))
            return downwards[i];
    return MBD_DPU_WRAM;
}

static uint32_t offset_in_space(uint32_t address) {
    return address - mbd_dpu_elf_origin(space_of(address));
}

static void note_use(reader *in, uint32_t address, uint32_t bytes) {
    int64_t *used = &in->used[space_of(address)];
    *used = mbd_max(*used, (int64_t)offset_in_space(address) + bytes);
}

static mbd_status read_header(reader *in) {
    Elf32_Ehdr *header = &in->header;
    if (!holds(in, 0, sizeof *header) || memcmp(in->program->elf, ELFMAG, SELFMAG) != 0)
        return MBD_FAIL(in->error, MBD_ERROR_CONTENT, "not an ELF file");
    memcpy(header, in->program->elf, sizeof *header);
    if (header->e_ident[EI_CLASS] != ELFCLASS32 || header->e_ident[EI_DATA] != ELFDATA2LSB ||
        header->e_machine != DPU_ELF_MACHINE)
        return MBD_FAIL(in->error, MBD_ERROR_CONTENT,
                        "not a DPU program, which is 32-bit little-endian ELF for machine %d",
                        DPU_ELF_MACHINE);
    if (header->e_type != ET_EXEC)
        return MBD_FAIL(in->error, MBD_ERROR_CONTENT,
                        "a DPU object file that has not been linked, not an executable");
    if (!holds(in, header->e_phoff, header->e_phnum * sizeof(Elf32_Phdr)) ||
        !holds(in, header->e_shoff, header->e_shnum * sizeof(Elf32_Shdr)) ||
        (header->e_phnum && header->e_phentsize != sizeof(Elf32_Phdr)) ||
        (header->e_shnum && header->e_shentsize != sizeof(Elf32_Shdr)))
        return DAMAGED(in->error, "its tables of segments and sections do not fit it");
    return MBD_OK;
}

/* A section that does not exist is empty. */
static Elf32_Shdr section_at(const reader *in, uint32_t index) {
    Elf32_Shdr section = {0};
    if (index < in->header.e_shnum)
        memcpy(&section, in->program->elf + in->header.e_shoff + index * sizeof section,
               sizeof section);
    return section;
}

static mbd_status string_at(const reader *in, uint32_t table, uint32_t offset, const char **text) {
    const Elf32_Shdr strings = section_at(in, table);
    const char *file = (const char *)in->program->elf;
    if (!holds(in, strings.sh_offset, strings.sh_size) || offset >= strings.sh_size ||
        file[(size_t)strings.sh_offset + strings.sh_size - 1])
        return DAMAGED(in->error, "a name lies outside its table");
    *text = file + strings.sh_offset + offset;
    return MBD_OK;
}

static mbd_status read_chip(reader *in, const Elf32_Shdr *section) {
    const size_t start = sizeof DPU_ATTRIBUTES_START - 1;
    for (mbd_dpu_chip chip = MBD_DPU_V1B; mbd_dpu_chip_describe(chip); chip++) {
        const char *name = mbd_dpu_chip_describe(chip)->name;
        if (section->sh_size > start && holds(in, section->sh_offset, section->sh_size) &&
            memmem(in->program->elf + section->sh_offset + start, section->sh_size - start, name,
                   strlen(name) + 1)) {
            in->program->info.chip = chip;
            return MBD_OK;
        }
    }
    return MBD_FAIL(in->error, MBD_ERROR_UNSUPPORTED, "the program is for neither v1A nor v1B");
}

static mbd_status read_sections(reader *in) {
    /* Files from before v1B do not name their chip. */
    in->program->info.chip = MBD_DPU_V1A;
    for (int index = 1; index < in->header.e_shnum; index++) {
        const Elf32_Shdr section = section_at(in, index);
        const char *name = NULL;
        MBD_TRY(string_at(in, in->header.e_shstrndx, section.sh_name, &name));
        if (section.sh_flags & SHF_ALLOC)
            note_use(in, section.sh_addr, section.sh_size);
        if (section.sh_type == SHT_SYMTAB)
            in->symbols = section;
        if (strcmp(name, DPU_ATTRIBUTES_SECTION) == 0)
            MBD_TRY(read_chip(in, &section));
        if (strcmp(name, DPU_HOST_SECTION) == 0 && section.sh_flags & SHF_ALLOC &&
            space_of(section.sh_addr) == MBD_DPU_WRAM) {
            in->host_section = index;
            in->program->host_start = section.sh_addr;
            in->program->host_end = section.sh_addr + section.sh_size;
        }
    }
    return MBD_OK;
}

static mbd_status check_segment(reader *in, const Elf32_Phdr *from) {
    const mbd_dpu_space space = space_of(from->p_vaddr);
    /* Segments do not overlap, so these sums also bound the time that loading takes. */
    in->stored += from->p_filesz;
    in->loaded += from->p_memsz;
    if (!holds(in, from->p_offset, from->p_filesz) || !holds(in, 0, (uint64_t)in->stored))
        return DAMAGED(in->error, "a segment lies outside it");
    if (from->p_filesz > from->p_memsz)
        return DAMAGED(in->error, "a segment has more bytes in the file than in memory");
    if (space == MBD_DPU_IRAM &&
        (from->p_vaddr | from->p_filesz | from->p_memsz) % DPU_INSTRUCTION_BYTES)
        return DAMAGED(in->error, "its code is not a whole number of instructions");
    if (space == MBD_DPU_WRAM && (from->p_vaddr | from->p_memsz) % sizeof(uint32_t))
        return DAMAGED(in->error, "its data in WRAM are not a whole number of words");
    return MBD_OK;
}

static void add_segment(reader *in, uint32_t address, uint32_t bytes, const uint8_t *data) {
    const mbd_dpu_space space = space_of(address);
    if (bytes && space != MBD_DPU_LOCKS)
        in->program->segments[in->program->segment_count++] =
            (dpu_segment){space, offset_in_space(address), bytes, data};
}

/* The part of a segment that the file leaves out becomes a second one, as yet with no data. */
static mbd_status read_segments(reader *in) {
    mbd_dpu_program *program = in->program;
    program->segments = calloc(2U * in->header.e_phnum + 1, sizeof *program->segments);
    if (!program->segments)
        return MBD_FAIL_MEMORY(in->error, 2 * sizeof *program->segments * in->header.e_phnum);
    for (size_t index = 0; index < in->header.e_phnum; index++) {
        Elf32_Phdr from;
        memcpy(&from, program->elf + in->header.e_phoff + index * sizeof from, sizeof from);
        if (from.p_type != PT_LOAD)
            continue;
        MBD_TRY(check_segment(in, &from));
        note_use(in, from.p_vaddr, from.p_memsz);
        add_segment(in, from.p_vaddr, from.p_filesz, program->elf + from.p_offset);
        add_segment(in, from.p_vaddr + from.p_filesz, from.p_memsz - from.p_filesz, NULL);
    }
    return MBD_OK;
}

static mbd_status supply_zeros(reader *in) {
    mbd_dpu_program *program = in->program;
    if (in->loaded > 2 * (int64_t)MBD_DPU_MRAM_BYTES)
        return DAMAGED(in->error, "its segments overlap");
    program->zeros = calloc((size_t)(in->loaded - in->stored) + 1, 1);
    if (!program->zeros)
        return MBD_FAIL_MEMORY(in->error, in->loaded - in->stored);
    for (int i = 0; i < program->segment_count; i++)
        if (!program->segments[i].data)
            program->segments[i].data = program->zeros;
    return MBD_OK;
}

/* Moves the segments of IRAM out of the list. */
static mbd_status gather_code(reader *in) {
    mbd_dpu_program *program = in->program;
    program->info.instructions = (int)mbd_divide_up(in->used[MBD_DPU_IRAM], DPU_INSTRUCTION_BYTES);
    if (!program->info.instructions)
        return MBD_FAIL(in->error, MBD_ERROR_CONTENT, "the program has no instructions");
    program->info.code = program->code = calloc(program->info.instructions, sizeof *program->code);
    if (!program->code)
        return MBD_FAIL_MEMORY(in->error, in->used[MBD_DPU_IRAM]);
    int kept = 0;
    for (int i = 0; i < program->segment_count; i++) {
        const dpu_segment segment = program->segments[i];
        if (segment.space == MBD_DPU_IRAM)
            memcpy((uint8_t *)program->code + segment.address, segment.data, segment.bytes);
        else
            program->segments[kept++] = segment;
    }
    program->segment_count = kept;
    return MBD_OK;
}

static mbd_dpu_symbol convert_symbol(const reader *in, const Elf32_Sym *from, const char *name) {
    const mbd_dpu_space space = space_of(from->st_value);
    const uint32_t offset = offset_in_space(from->st_value);
    mbd_dpu_symbol symbol = {name, space, offset / mbd_dpu_unit(space), from->st_size,
                             space == MBD_DPU_MRAM ||
                                 (space == MBD_DPU_WRAM && from->st_shndx == in->host_section)};
    if (space == MBD_DPU_MRAM && offset <= MBD_DPU_MRAM_BYTES && strcmp(name, DPU_MRAM_HEAP) == 0)
        symbol.bytes = MBD_DPU_MRAM_BYTES - offset;
    else if (from->st_shndx == SHN_ABS || offset > in->used[space])
        return (mbd_dpu_symbol){name, MBD_DPU_CONSTANT, from->st_value, 0, false};
    else
        symbol.bytes = (uint32_t)mbd_min(symbol.bytes, in->used[space] - offset);
    return symbol;
}

/* Names lie in the order of their definitions, so of two labels at one place the later is last. */
static int compare_symbols(const void *first, const void *second) {
    const mbd_dpu_symbol *a = first, *b = second;
    if (a->space != b->space)
        return MBD_ORDER(a->space, b->space);
    return a->address != b->address ? MBD_ORDER(a->address, b->address)
                                    : MBD_ORDER(a->name, b->name);
}

static mbd_status read_symbols(reader *in) {
    mbd_dpu_program *program = in->program;
    if (!holds(in, in->symbols.sh_offset, in->symbols.sh_size))
        return DAMAGED(in->error, "its symbols lie outside it");
    const size_t count = in->symbols.sh_size / sizeof(Elf32_Sym);
    program->info.symbols = program->symbols = calloc(count + 1, sizeof *program->symbols);
    if (!program->symbols)
        return MBD_FAIL_MEMORY(in->error, count * sizeof *program->symbols);
    /* Symbols may share a name's bytes, so a small file could otherwise take forever to list. */
    size_t name_room = NAME_SHARING * program->info.elf_bytes;
    for (size_t index = 0; index < count; index++) {
        Elf32_Sym from;
        memcpy(&from, program->elf + in->symbols.sh_offset + index * sizeof from, sizeof from);
        const char *name = NULL;
        MBD_TRY(string_at(in, in->symbols.sh_link, from.st_name, &name));
        const size_t length = strnlen(name, DPU_MAX_NAME_BYTES + 1);
        if (length > DPU_MAX_NAME_BYTES || length > name_room)
            return MBD_FAIL(in->error, MBD_ERROR_UNSUPPORTED,
                            "symbols' names may have at most %d bytes each, and %d times the "
                            "file's size in all",
                            DPU_MAX_NAME_BYTES, NAME_SHARING);
        name_room -= length;
        if (*name && from.st_shndx != SHN_UNDEF && ELF32_ST_TYPE(from.st_info) <= STT_FUNC)
            program->symbols[program->info.symbol_count++] = convert_symbol(in, &from, name);
    }
    qsort(program->symbols, program->info.symbol_count, sizeof *program->symbols, compare_symbols);
    return MBD_OK;
}

mbd_status mbd_dpu_read_elf(mbd_dpu_program *program, mbd_error *error) {
    reader in = {.program = program, .error = error};
    MBD_TRY(read_header(&in));
    MBD_TRY(read_sections(&in));
    MBD_TRY(read_segments(&in));
    MBD_TRY(mbd_dpu_check_room(program->info.chip, in.used, error));
    program->info.wram_bytes = (uint32_t)in.used[MBD_DPU_WRAM];
    program->info.mram_bytes = (uint32_t)in.used[MBD_DPU_MRAM];
    program->lock_bits = (uint32_t)in.used[MBD_DPU_LOCKS];
    MBD_TRY(supply_zeros(&in));
    MBD_TRY(gather_code(&in));
    return read_symbols(&in);
}
