/* A DPU executable, and how ELF files describe one. */
#ifndef MBD_DPU_PROGRAM_H
#define MBD_DPU_PROGRAM_H

#include "base/list.h"
#include "base/owner.h"
#include "dpu/isa.h"

enum { DPU_ELF_MACHINE = 245, DPU_ELF_FLAGS = 0x02800000, DPU_MAX_WRAM_BYTES = 1 << 16 };

enum { DPU_MAX_NAME_BYTES = 1024 };

/* Where .atomic begins, as in the SDK, whose library takes the locks below it by number. */
enum { DPU_FIRST_LOCK = 200 };

/* The assembler keeps so many bytes at WRAM address 0 for `.data.__sys_zero`. */
enum { DPU_NULL_BYTES = 8 };

#define DPU_HOST_SECTION ".data.__sys_host"
#define DPU_ATTRIBUTES_SECTION ".dpu.attributes"
#define DPU_MRAM_HEAP "__sys_used_mram_end"

/* The attributes are these bytes, and then the chip's name with its zero. */
#define DPU_ATTRIBUTES_START "A\x14\0\0\0upmem\0\x01\x0a\0\0\0\x05"

/* Where a space begins among the addresses of an ELF file. */
static inline uint32_t mbd_dpu_elf_origin(mbd_dpu_space space) {
    static const uint32_t origins[MBD_DPU_CONSTANT + 1] = {
        [MBD_DPU_IRAM] = 0x80000000, [MBD_DPU_MRAM] = 0x08000000, [MBD_DPU_LOCKS] = 0xf0000000};
    return origins[space];
}

/* The bytes that one address of a space stands for. */
static inline uint32_t mbd_dpu_unit(mbd_dpu_space space) {
    return space == MBD_DPU_IRAM ? DPU_INSTRUCTION_BYTES : 1;
}

typedef MBD_LIST(uint8_t) dpu_bytes;

/* Initial contents of WRAM or MRAM. */
typedef struct dpu_segment {
    mbd_dpu_space space;
    uint32_t address, bytes;
    const uint8_t *data;
} dpu_segment;

struct mbd_dpu_program {
    mbd_owner owner;
    mbd_dpu_program_info info;
    uint8_t *elf;
    uint64_t *code;
    mbd_dpu_symbol *symbols;
    dpu_segment *segments;
    int segment_count;
    uint8_t *zeros;                /* for the segments that the file does not hold */
    uint32_t host_start, host_end; /* of the WRAM that the host can name */
    uint32_t lock_bits;            /* where its own locks end */
};

/* Takes over `elf`, which came from malloc, even when it fails. */
mbd_status mbd_dpu_program_adopt(uint8_t *elf, size_t bytes, mbd_dpu_program **program,
                                 mbd_error *error);

/* Fills in everything but the owner, from `elf` and its size. */
mbd_status mbd_dpu_read_elf(mbd_dpu_program *program, mbd_error *error);

/* Says which memory is too small, if one is. `used` is in bytes, for each space. */
mbd_status mbd_dpu_check_room(mbd_dpu_chip chip, const int64_t used[MBD_DPU_CONSTANT],
                              mbd_error *error);

/* Reads a whole file or pipe into memory from malloc, and puts a zero byte after it. */
mbd_status mbd_dpu_read_file(const char *path, uint8_t **data, size_t *bytes, mbd_error *error);

/* The last label at or before an instruction, or NULL. */
const mbd_dpu_symbol *mbd_dpu_label_at(const mbd_dpu_program *program, uint32_t index);

enum { DPU_TEXT_BYTES = 160 };

/* "loop+3", and "lw r0, r1, 4". */
void mbd_dpu_name_place(const mbd_dpu_program *program, uint32_t index, char text[DPU_TEXT_BYTES]);
void mbd_dpu_show_instruction(const mbd_dpu_program *program, uint32_t index,
                              char text[DPU_TEXT_BYTES]);

#endif
