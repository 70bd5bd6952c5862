#include "dpu/program.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#include "base/list.h"
#include "base/options.h"
#include "platform/output.h"

enum { MAX_FILE_BYTES = 256 << 20 };

const mbd_dpu_chip_info *mbd_dpu_chip_describe(mbd_dpu_chip chip) {
    static const mbd_dpu_chip_info chips[] = {
        [MBD_DPU_V1B] = {"v1B", 400e6, 16, 3968, 63488},
        [MBD_DPU_V1A] = {"v1A", 350e6, MBD_DPU_MAX_THREADS, 4096, DPU_MAX_WRAM_BYTES},
    };
    return (size_t)chip < MBD_COUNT(chips) ? &chips[chip] : NULL;
}

mbd_status mbd_dpu_check_room(mbd_dpu_chip chip, const int64_t used[MBD_DPU_CONSTANT],
                              mbd_error *error) {
    const mbd_dpu_chip_info *has = mbd_dpu_chip_describe(chip);
    const struct {
        const char *units;
        int64_t room;
    } spaces[] = {
        [MBD_DPU_IRAM] = {"instructions of IRAM", has->iram_instructions},
        [MBD_DPU_WRAM] = {"bytes of WRAM", has->wram_bytes},
        [MBD_DPU_MRAM] = {"bytes of MRAM", MBD_DPU_MRAM_BYTES},
        [MBD_DPU_LOCKS] = {"lock bits", DPU_LOCK_BITS},
    };
    for (mbd_dpu_space space = MBD_DPU_IRAM; space < MBD_DPU_CONSTANT; space++) {
        const int64_t needed = mbd_divide_up(used[space], mbd_dpu_unit(space));
        if (needed > spaces[space].room)
            return MBD_FAIL(error, MBD_ERROR_CONTENT,
                            "the program is too large: it needs %" PRId64
                            " %s, and a %s DPU has %" PRId64,
                            needed, spaces[space].units, has->name, spaces[space].room);
    }
    return MBD_OK;
}

static mbd_status read_all(FILE *file, const char *path, dpu_bytes *bytes, mbd_error *error) {
    enum { STEP = 1 << 16 };
    do {
        MBD_RESERVE(*bytes, bytes->count + STEP + 1, error);
        bytes->count += fread(bytes->items + bytes->count, 1, STEP, file);
        if (ferror(file))
            return MBD_FAIL_IO(error, errno, "cannot read %s", path);
        if (bytes->count > MAX_FILE_BYTES)
            return MBD_FAIL(error, MBD_ERROR_UNSUPPORTED, "%s is longer than the limit of %d MiB",
                            path, MAX_FILE_BYTES >> 20);
    } while (!feof(file));
    bytes->items[bytes->count] = 0;
    return MBD_OK;
}

mbd_status mbd_dpu_read_file(const char *path, uint8_t **data, size_t *bytes, mbd_error *error) {
    FILE *file = fopen(path, "rbe");
    if (!file)
        return MBD_FAIL_IO(error, errno, "cannot open %s", path);
    dpu_bytes read = {0};
    const mbd_status status = read_all(file, path, &read, error);
    (void)fclose(file);
    if (status != MBD_OK) {
        free(read.items);
        return status;
    }
    *data = read.items;
    *bytes = read.count;
    return MBD_OK;
}

static void destroy(mbd_owner *owner) {
    mbd_dpu_program *program = (mbd_dpu_program *)owner;
    free(program->elf);
    free(program->code);
    free(program->symbols);
    free(program->segments);
    free(program->zeros);
    free(program);
}

mbd_status mbd_dpu_program_adopt(uint8_t *elf, size_t bytes, mbd_dpu_program **program,
                                 mbd_error *error) {
    mbd_dpu_program *made = calloc(1, sizeof *made);
    if (!made) {
        free(elf);
        return MBD_FAIL_MEMORY(error, sizeof *made);
    }
    mbd_owner_init(&made->owner, destroy);
    made->info.elf = made->elf = elf;
    made->info.elf_bytes = bytes;
    const mbd_status status = mbd_dpu_read_elf(made, error);
    if (status == MBD_OK)
        *program = made;
    else
        destroy(&made->owner);
    return status;
}

mbd_status mbd_dpu_program_from_elf(const void *elf, size_t bytes, mbd_dpu_program **program,
                                    mbd_error *error) {
    MBD_REQUIRE(program, error);
    *program = NULL;
    MBD_REQUIRE(elf, error);
    uint8_t *copy = malloc(bytes ? bytes : 1);
    if (!copy)
        return MBD_FAIL_MEMORY(error, bytes);
    return mbd_dpu_program_adopt(memcpy(copy, elf, bytes), bytes, program, error);
}

mbd_status mbd_dpu_program_open(const char *path, mbd_dpu_program **program, mbd_error *error) {
    MBD_REQUIRE(program, error);
    *program = NULL;
    MBD_REQUIRE(path, error);
    uint8_t *elf = NULL;
    size_t bytes = 0;
    MBD_TRY(mbd_dpu_read_file(path, &elf, &bytes, error));
    const mbd_status status = mbd_dpu_program_adopt(elf, bytes, program, error);
    if (status != MBD_OK)
        mbd_error_prefix(error, "%s", path);
    return status;
}

mbd_status mbd_dpu_program_save(const mbd_dpu_program *program, const char *path,
                                mbd_error *error) {
    MBD_REQUIRE(program, error);
    MBD_REQUIRE(path, error);
    mbd_output output = MBD_NO_OUTPUT;
    mbd_status status = mbd_output_open(path, &output, error);
    if (status == MBD_OK)
        status = mbd_output_write(&output, 0, program->elf, program->info.elf_bytes, error);
    if (status == MBD_OK)
        status = mbd_output_commit(&output, error);
    mbd_output_close(&output);
    return status;
}

void mbd_dpu_program_close(mbd_dpu_program *program) {
    mbd_owner_release((mbd_owner *)program);
}

const mbd_dpu_program_info *mbd_dpu_program_describe(const mbd_dpu_program *program) {
    return &program->info;
}

static mbd_status refuse_symbol(const mbd_dpu_program *program, const char *name,
                                mbd_error *error) {
    for (int i = 0; i < program->info.symbol_count; i++) {
        const char *other = program->symbols[i].name;
        if (mbd_misspelling(name, strlen(name), other, strlen(other)) >= 0)
            return MBD_FAIL(error, MBD_ERROR_NOT_FOUND,
                            "the program has no symbol '%s'; did you mean %s?", name, other);
    }
    return MBD_FAIL(error, MBD_ERROR_NOT_FOUND, "the program has no symbol '%s'", name);
}

mbd_status mbd_dpu_program_find(const mbd_dpu_program *program, const char *name,
                                const mbd_dpu_symbol **symbol, mbd_error *error) {
    MBD_REQUIRE(program, error);
    MBD_REQUIRE(name, error);
    MBD_REQUIRE(symbol, error);
    const mbd_dpu_symbol *found = NULL;
    for (int i = 0; i < program->info.symbol_count; i++) {
        const mbd_dpu_symbol *other = &program->symbols[i];
        if (strcmp(other->name, name) != 0)
            continue;
        if (found && (found->space != other->space || found->address != other->address))
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "the program has several symbols called '%s'", name);
        found = other;
    }
    *symbol = found;
    return found ? MBD_OK : refuse_symbol(program, name, error);
}

const mbd_dpu_symbol *mbd_dpu_label_at(const mbd_dpu_program *program, uint32_t index) {
    int low = 0, high = program->info.symbol_count;
    while (low < high) {
        const int middle = low + (high - low) / 2;
        const mbd_dpu_symbol *symbol = &program->symbols[middle];
        if (symbol->space == MBD_DPU_IRAM && symbol->address <= index)
            low = middle + 1;
        else
            high = middle;
    }
    return low ? &program->symbols[low - 1] : NULL;
}

void mbd_dpu_name_place(const mbd_dpu_program *program, uint32_t index, char text[DPU_TEXT_BYTES]) {
    const mbd_dpu_symbol *label = mbd_dpu_label_at(program, index);
    if (!label)
        (void)snprintf(text, DPU_TEXT_BYTES, "%" PRIu32, index);
    else if (label->address == index)
        (void)snprintf(text, DPU_TEXT_BYTES, "%.80s", label->name);
    else
        (void)snprintf(text, DPU_TEXT_BYTES, "%.80s+%" PRIu32, label->name, index - label->address);
}
