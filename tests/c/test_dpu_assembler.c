/* The DPU assembler, the disassembler, and reading ELF files. */
#include "dpu_support.h"

#include <elf.h>

#include "dpu/forms.h"

static void expect_same_code(const mbd_dpu_program *got, const mbd_dpu_program *wanted) {
    const mbd_dpu_program_info *a = mbd_dpu_program_describe(got);
    const mbd_dpu_program_info *b = mbd_dpu_program_describe(wanted);
    assert_int_equal(a->instructions, b->instructions);
    for (int i = 0; i < a->instructions; i++)
        assert_int_equal(a->code[i], b->code[i]);
}

static void expect_same(const char *text, const char *plain) {
    mbd_dpu_program *got = assembled(text), *wanted = assembled(plain);
    expect_same_code(got, wanted);
    mbd_dpu_program_close(got);
    mbd_dpu_program_close(wanted);
}

/* Each line is an instruction, and the bits that the SDK's tables give for it. */
TEST(known_encodings) {
    /* clang-format off */
    static const struct { const char *text; uint64_t bits; } known[] = {
        {"add r2, r2, -1, nz, 7", 0x0d0b03ff0007}, {"lsl_add r1, r2, r3, 4", 0x808c40440000},
        {"ld d16, r22, 480", 0x785b460e8000}, {"ldma r0, r1, 255", 0x7000ff020000},
        {"jump r23", 0x8c5f00000000}, {"move r1, 5", 0x60e300500000},
        {"move r1, r2", 0x808bb0000000}, {"jeq r0, 3, 9", 0x3c0382300009},
        {"stop true, 10", 0x7ef32100000a}, {"mul_sl_sl r4, r5, r6", 0x0e14004c0000},
        {"cao r1, r2", 0x808b30000000}, {"addc r0, r0, 0", 0x100300000000},
        {"and r0, r0, 0", 0x500300000000}, {"xor zero, r0, 0", 0x646000000000},
        {"sub r0, 0, r0", 0x200300000000}, {"subc r0, r0, 0", 0x0c03a0000000},
        {"rsub r0, r0, r0", 0x0c0040c00000}, {"mul_sh_ul r0, r0, r0", 0x0c0000a00000},
        {"nxor r0, r0, r0", 0x8000c0900000}, {"lsrx r0, r0, r0", 0x8000d0d00000},
        {"ror zero, r0, 0", 0x8c03400a0000}, {"extsh r0, r0", 0x800330700000},
        {"lhs r0, r0, 0", 0x700343000000}, {"sh r0, 0, r0", 0x7c0042000000},
        {"sd r0, 0, d0", 0x7c0046010000}, {"sdma r0, r0, 0", 0x700000000002},
        {"resume r0, 0", 0x7d0320000000}, {"time r0", 0x0c6020800000},
        {"time_cfg r0, r0", 0x0c6420800000}, {"fault 0", 0x7e6320000000}, {"nop", 0x7c6300000000},
        {"boot id, 1", 0x7df320100000}, {"acquire r0, 0, nz, 134", 0x7c0383000086},
        {"release r23, 0, nz, 5", 0x7c5f80000005}, {"sd r22, -72, d14", 0x7dd9478dffff},
        {"move.s d2, 0", 0x51eb00000000}, {"sub r0, r1, r0, neq", 0x0c0487c00000},
        {"mul_step d0, r2, d0, 1, z, 734", 0x8008421102de}, {"sb r0, 0, 1", 0x7c0340010000},
    };
    /* clang-format on */
    for (size_t i = 0; i < LENGTH(known); i++)
        write_line("%s", known[i].text);
    mbd_dpu_program *program = assembled(written_source());
    for (size_t i = 0; i < LENGTH(known); i++)
        assert_int_equal(mbd_dpu_program_describe(program)->code[i], known[i].bits);
    mbd_dpu_program_close(program);
}

/* Returns the disassembly, having checked that it gives the same code and disassembly again. */
static char *round_trip(const char *text) {
    mbd_dpu_program *first = assembled(text);
    char *source = NULL, *again = NULL;
    EXPECT_OK(mbd_dpu_disassemble(first, true, &source, &test_error));
    mbd_dpu_program *second = assembled(source);
    expect_same_code(second, first);
    EXPECT_OK(mbd_dpu_disassemble(second, true, &again, &test_error));
    assert_string_equal(again, source);
    free(again);
    mbd_dpu_program_close(first);
    mbd_dpu_program_close(second);
    return source;
}

static uint64_t random_word_of(const dpu_form *form) {
    uint64_t word = form->base;
    for (int i = 0; i < form->count; i++) {
        const dpu_field *field = form->fields[i];
        const int64_t most =
            form->opcode == OP_MUL_STEP && field->role == ROLE_A ? 23 : field->most;
        int64_t value = field->least + random_below(most - field->least + 1);
        if (random_below(4) == 0)
            value = random_below(2) ? field->least : most;
        if (field->kind == OPERAND_CONDITION) {
            do
                value = random_below(CC_NONE);
            while (!(form->conditions >> value & 1));
            value = mbd_dpu_condition_code(form, (dpu_condition)value);
        }
        word |= mbd_dpu_deposit(field, value);
    }
    return word;
}

TEST(every_form_disassembles_to_its_bits) {
    int count = 0;
    const dpu_form *forms = mbd_dpu_forms(&count);
    assert_string_equal(forms[count - 1].mnemonic, "bkp"); /* none was left out for lack of room */
    for (int i = 0; i < 2 * count; i++) {
        const dpu_form *form = &forms[i / 2];
        const uint64_t word = random_word_of(form);
        const dpu_opcode opcode = mbd_dpu_decode(word).opcode;
        assert_int_not_equal(opcode, OP_INVALID);
        assert_true(form->opcode == OP_ALIAS || opcode == form->opcode);
        write_line(".quad %#llx", (unsigned long long)word);
    }
    char *source = round_trip(written_source());
    assert_null(strstr(source, ".quad"));
    free(source);
}

TEST(any_word_disassembles_to_its_bits) {
    for (int i = 0; i < 300; i++)
        write_line(".quad %#llx", (unsigned long long)(random_bits() >> (i % 10 ? 16 : 0)));
    free(round_trip(written_source()));
}

static const char every_section[] =
    ".data; a: .byte 1, -1; .short 0x0302; .long b, code + 1, far; .asciz \"x;//\\n\\x41\\101\"\n"
    ".section .dpu_host, \"aw\", @progbits; b: .fill 3, 4, 7; c: same_as_c: .quad -2\n"
    ".section .noinit; scratch: .zero 100; .size scratch, 60\n"
    ".section .mram; far: .ascii \"mram\"\n"
    ".section .mram.noinit; big: .zero 1 << 20\n"
    ".section .atomic; lock: .byte 0\n"
    ".section .debug_info; .long nowhere; .uleb128 300\n"
    ".text; code: stop\n"
    ".section .text.__bootstrap; __bootstrap: jump code; .set ANSWER, 42";

TEST(sections_and_symbols) {
    static const mbd_dpu_symbol wanted[] = {
        {"__bootstrap", MBD_DPU_IRAM, 0, 8, false},
        {"code", MBD_DPU_IRAM, 1, 8, false},
        {"a", MBD_DPU_WRAM, 8, 24, false},
        {"b", MBD_DPU_WRAM, 32, 12, true},
        {"c", MBD_DPU_WRAM, 44, 8, true},
        {"same_as_c", MBD_DPU_WRAM, 44, 8, true},
        {"scratch", MBD_DPU_WRAM, 56, 60, false},
        {"big", MBD_DPU_MRAM, 0, 1 << 20, true},
        {"far", MBD_DPU_MRAM, 1 << 20, 4, true},
        {"__sys_used_mram_end", MBD_DPU_MRAM, (1 << 20) + 8, (63 << 20) - 8, true},
        {"lock", MBD_DPU_LOCKS, 200, 1, false},
        {"ANSWER", MBD_DPU_CONSTANT, 42, 0, false},
    };
    char *source = round_trip(every_section);
    const char *both[] = {every_section, source};
    for (size_t which = 0; which < LENGTH(both); which++) {
        mbd_dpu_program *program = assembled(both[which]);
        const mbd_dpu_program_info *info = mbd_dpu_program_describe(program);
        assert_int_equal(info->symbol_count, LENGTH(wanted));
        for (size_t i = 0; i < LENGTH(wanted); i++) {
            assert_string_equal(info->symbols[i].name, wanted[i].name);
            assert_int_equal(info->symbols[i].space, wanted[i].space);
            assert_int_equal(info->symbols[i].address, wanted[i].address);
            assert_int_equal(info->symbols[i].bytes, wanted[i].bytes);
            assert_int_equal(info->symbols[i].host_visible, wanted[i].host_visible);
        }
        mbd_dpu_model *model = NULL;
        EXPECT_OK(mbd_dpu_model_create(1, &model, &test_error));
        EXPECT_OK(mbd_dpu_model_load(model, program, &test_error));
        assert_memory_equal(memory_at(model, program, "a"),
                            "\1\xff\2\3\x20\0\0\0\2\0\0\0\0\0\x10\0x;//\nAA\0\7\0\0\0\7", 29);
        assert_memory_equal(memory_at(model, program, "far"), "mram", 4);
        mbd_dpu_program_close(program);
        mbd_dpu_model_close(model);
    }
    free(source);
}

TEST(expressions) {
    expect_same("move r0, 1 + 2 * 3 << 1 | 1; move r0, -(7 / 2) % 2; move r0, ~0x0f & 0b111111",
                "move r0, 15; move r0, -1; move r0, 48");
    expect_same("move r0, (2 < 3) + (2 >= 3) + !0 + (1 == 1 && 0 || 4 != 5); move r0, 'a' - 010",
                "move r0, 3; move r0, 89");
    expect_same("jeq r0, 0xffffffff, .; move r0, later; later = end - start + last\n"
                "start: nop; nop; end: last = 10",
                "jeq r0, -1, 0; move r0, 12; nop; nop");
    expect_same("x = r5; pair = d(2 * 3); add x, hi(pair), lo(pair); ld pair, r(1 + 1), 0",
                "add r5, r6, r7; ld d6, r2, 0");
    /* A symbol may have the name of a condition. */
    expect_same("z: add r0, r0, z, z, z", "add r0, r0, 0, z, 0");
}

TEST(macros_conditions_and_local_labels) {
    expect_same(".macro inc reg, by=1\n add \\reg, \\reg, \\by\n.endm\n"
                "inc r1; inc r2, (3 + 4); inc by=9, reg=r3; inc r4,",
                "add r1, r1, 1; add r2, r2, 7; add r3, r3, 9; add r4, r4, 1");
    expect_same(".macro spin kind; .L\\@: j\\kind\\()u r0, r1, .L\\@; .endm; spin lt; spin ge",
                "jltu r0, r1, 0; jgeu r0, r1, 1");
    expect_same(".macro down n; .if \\n; fault \\n; down (\\n - 1); .endif; .endm; down 2",
                "fault 2; fault 1");
    expect_same("i = 0; .rept 2; .irp k, 10, 20; fault \\k + i; i = i + 1; .endr; .endr",
                "fault 10; fault 21; fault 12; fault 23");
    expect_same(".if 0; .if 1; junk; .else; junk; .endif; .elseif 2; nop; .else; junk; .endif\n"
                ".ifdef late; junk; .endif; late = 1; .ifndef late; junk; .else; stop; .endif\n"
                ".ifc a, a; .ifb; .ifnb x; bkp; .endif; .endif; .endif; .rept 0; junk; .endr",
                "nop; stop; bkp");
    expect_same("nop // a\rstop", "nop; stop");
    expect_same("1: jump 1f; 1: jump 1b; jump 1f; .rept 2; 1: jump 1b; .endr",
                "jump 1; jump 1; jump 3; jump 3; jump 4");
    expect_same("\xef\xbb\xbfnop /* a\n b */ // c \"\r\n\t.p2align 5\r\n\xc3\xa9: jump \xc3\xa9",
                "nop; nop; nop; nop; jump 4");
}

TEST(sources_are_linked) {
    const mbd_dpu_source sources[] = {
        {"a.s", ".include \"inc\"; .weak f; own: call r23, f; jump own; f: fault N", 0},
        {"b.s", ".globl f; f: own: jump own; junk", 27},
    };
    mbd_dpu_assemble_options options = MBD_DPU_ASSEMBLE_OPTIONS_INIT;
    options.includes = &(mbd_dpu_source){"inc", ".ifndef N; N = 1; .endif", 0};
    options.defines = &(mbd_dpu_define){"N", 7};
    options.include_count = options.define_count = 1;
    mbd_dpu_program *program = NULL, *plain = assembled("call r23, 3; jump 0; fault 7; jump 3");
    EXPECT_OK(mbd_dpu_assemble(sources, 2, &options, &program, &test_error));
    expect_same_code(program, plain);
    const mbd_dpu_symbol *symbol = NULL;
    EXPECT_ERROR(mbd_dpu_program_find(program, "own", &symbol, &test_error), MBD_ERROR_ARGUMENT,
                 "several symbols");
    mbd_dpu_program_close(program);
    mbd_dpu_program_close(plain);

    const mbd_dpu_source twice[] = {sources[1], sources[1]}, sets = {"c.s", "N = 2", 0};
    EXPECT_ERROR(mbd_dpu_assemble(twice, 2, NULL, &program, &test_error), MBD_ERROR_CONTENT,
                 "b.s:1: the global symbol 'f' is already defined at b.s:1");
    EXPECT_ERROR(mbd_dpu_assemble(&sets, 1, &options, &program, &test_error), MBD_ERROR_CONTENT,
                 "c.s:1: 'N' is defined from outside");
}

TEST(mistakes_give_the_line_and_the_cause) {
    /* clang-format off */
    static const char *const cases[][2] = {
        {"nop\n/* \n */ lsl_ad r0, r0, r0, 1", "k.s:3: unknown instruction 'lsl_ad'; did you mean lsl_add?"},
        {"nop ; wait here", "unknown instruction 'wait'"},
        {"jz r0, x; .data; x: .long 0", "the target of jz is a label in .data, not in code"},
        {"call r23, x + 1; .data; x:", "the target of call is a label in .data"},
        {"lw r0, id4, m; .section .mram; m:", "lw reaches only WRAM, but its label is in .mram"},
        {"f: sw zero, f, r0", "sw reaches only WRAM, but its label is in .text"},
        {"fault a; a = 1; a = 2", "'a' is used before it is set"},
        {"add r0, r1", "k.s:1: add takes 3 or 4 or 5 operands, not 2"},
        {"add r0, r1, id", "operand 3 of add must be"},
        {"add r0, r1, 128, z, 0", "operand 3 of add is 128, outside the range -128 to 127"},
        {"sub r0, r1, 1 << 23", "outside the range -8388608 to 8388607"},
        {"move r0, 1 << 32", "outside the range -2147483648 to 4294967295"},
        {"lsl r0, r0, 32", "outside the range 0 to 31"},
        {"sw r0, 2048, 1", "operand 2 of sw is 2048"},
        {"and r0, r0, r1, ltu, 0", "no condition 'ltu'; it takes: true z nz"},
        {"mul_sl_sl r0, r1, 3", "operand 3 of mul_sl_sl must be one of r0 to r23"},
        {"mul_step d0, zero, d0, 0", "a register other than zero"},
        {"ld r0, r1, 0", "must be a pair"}, {"ld d1, r1, 0", "no register d1"},
        {"move r24, 0", "no register r24"}, {"move r0,", "an operand is missing"},
        {"x = 1 2 // c\r\n", "unexpected '2'"}, {"move r0, 1 2", "unexpected '2'"}, {"move r0, 1.5", "'1.5' is not a number"},
        {"move r0, 99999999999999999999", "does not fit 64 bits"},
        {"move r0, (1", "bracket is not closed"}, {"move r0, r1 + 1", "register cannot be part"},
        {"move r0, 1 / 0", "division by zero"},
        {"nop\njump nowhere", "k.s:2: undefined symbol 'nowhere'"}, {"jump 1b; 1:", "symbol '1b'"},
        {"a: nop\na: nop", "k.s:2: 'a' is already defined at k.s:1"},
        {"a = b; b = a; nop", "depends on itself"}, {"r1: nop", "is a register"},
        {".rept later; .endr; later = 1", "'later' must be known here"},
        {"nop\n.if 1\nnop", "k.s:2: this has no .endif"}, {".endr", "nothing that is open"},
        {".if 1; .else; .else; .endif", "only .endif can follow"},
        {".macro m a\nmove \\a, 0\n.endm\nm 3", "k.s:2: operand 1 of move must be one of r0 to r23 (in a macro used at k.s:4)"},
        {".macro m a; .endm; m", "argument 'a' is missing"},
        {".macro m; .endm; m 1", "too many arguments"},
        {".macro m; m; .endm; m", "nested more than 256 deep"},
        {".rept 1 << 60; .endr", "too many"}, {".error \"no good\"", "k.s:1: no good"},
        {".include \"k.s\"", "not among the texts"}, {"#define A 1", "preprocessor"},
        {"nop /* ", "comment never ends"}, {".wrod 1", "unknown directive '.wrod'"},
        {".section .mystery", "unknown section"}, {".data; nop", "instructions belong in .text"},
        {".byte 256", "256 does not fit 8 bits"}, {".byte 1; nop", "whole number of instructions"},
        {"nop; .section .noinit; .long 1", "takes only zeros"}, {".zero -1", "negative"},
        {"nop; __bootstrap: nop", "__bootstrap must be the first"}, {"", "no instructions"},
        {".rept 3969; nop; .endr", "needs 3969 instructions of IRAM, and a v1B DPU has 3968"},
        {".bss; .zero 63488", "needs 63496 bytes of WRAM, and a v1B DPU has 63488"},
        {".section .mram.noinit; .zero 65 << 20", "bytes of MRAM"},
    };
    /* clang-format on */
    for (size_t i = 0; i < LENGTH(cases); i++) {
        mbd_dpu_program *program = NULL;
        EXPECT_ERROR(try_assembling(cases[i][0], &program), MBD_ERROR_CONTENT, cases[i][1]);
    }
    mbd_dpu_program_close(assembled(".fill 3968, 8; .bss; .zero 63480"));
    expect_same("sw zero, 0, m; fault a; a = 1; a = 1; .section .mram; m:",
                "sw zero, 0, 0; fault 1");
}

/* Assembles `start`, many copies of `middle`, and `end`. */
static mbd_status try_repeating(const char *start, const char *middle, size_t copies,
                                const char *end, mbd_dpu_program **program) {
    char *text = malloc(strlen(start) + copies * strlen(middle) + strlen(end) + 1);
    assert_non_null(text);
    char *at = stpcpy(text, start);
    while (copies--)
        at = stpcpy(at, middle);
    (void)stpcpy(at, end);
    const mbd_status status = try_assembling(text, program);
    free(text);
    return status;
}

TEST(small_inputs_cannot_cause_vast_work) {
    mbd_dpu_program *program = NULL;
    EXPECT_ERROR(try_repeating("fault ", "'\\", 200000, "", &program), MBD_ERROR_CONTENT,
                 "character constant");
    /* Each level holds 300 kB that it has yet to read. The .rept uses up most of the limit. */
    EXPECT_ERROR(
        try_repeating(".rept 4100000; .endr; .macro m; m;", " ", 300000, ".endm; m", &program),
        MBD_ERROR_CONTENT, "too much text");
    EXPECT_ERROR(try_repeating("", "a", 1025, ": nop", &program), MBD_ERROR_CONTENT,
                 "k.s:1: a symbol's name may have at most 1024 bytes");

    /* Without the zero after it, the longest name runs into the next. */
    EXPECT_OK(try_repeating("", "a", 1024, ": b: nop", &program));
    const mbd_dpu_program_info *info = mbd_dpu_program_describe(program);
    uint8_t elf[4096];
    memcpy(elf, info->elf, info->elf_bytes);
    uint8_t *gap = memmem(elf, info->elf_bytes, "aa\0b", 4);
    assert_non_null(gap);
    gap[2] = 'a';
    mbd_dpu_program *refused = NULL;
    EXPECT_ERROR(mbd_dpu_program_from_elf(elf, info->elf_bytes, &refused, &test_error),
                 MBD_ERROR_UNSUPPORTED, "at most 1024 bytes each");
    mbd_dpu_program_close(program);
}

/* Whatever is accepted must also load, run and disassemble without harm. */
static bool use_if_accepted(mbd_status status, mbd_dpu_program *program, mbd_dpu_model *model) {
    if (status != MBD_OK) {
        assert_true(status == MBD_ERROR_CONTENT || status == MBD_ERROR_UNSUPPORTED);
        return false;
    }
    char *text = NULL;
    mbd_dpu_run_options options = MBD_DPU_RUN_OPTIONS_INIT;
    options.cycle_limit = 1000;
    EXPECT_OK(mbd_dpu_disassemble(program, false, &text, &test_error));
    EXPECT_OK(mbd_dpu_model_load(model, program, &test_error));
    status = mbd_dpu_model_run(model, &options, NULL, &test_error);
    assert_true(status == MBD_OK || status == MBD_ERROR_CONTENT);
    free(text);
    mbd_dpu_program_close(program);
    return true;
}

/* Of a program with 16 bytes of WRAM, the last 8 of them ones. */
static mbd_status open_with_sizes(uint32_t in_file, uint32_t in_memory, mbd_dpu_program **program) {
    mbd_dpu_program *original = assembled(".data; x: .quad -1; .text; stop");
    const mbd_dpu_program_info *info = mbd_dpu_program_describe(original);
    uint8_t elf[4096];
    memcpy(elf, info->elf, info->elf_bytes);
    memcpy(elf + sizeof(Elf32_Ehdr) + offsetof(Elf32_Phdr, p_filesz), &in_file, sizeof in_file);
    memcpy(elf + sizeof(Elf32_Ehdr) + offsetof(Elf32_Phdr, p_memsz), &in_memory, sizeof in_memory);
    const mbd_status status = mbd_dpu_program_from_elf(elf, info->elf_bytes, program, &test_error);
    mbd_dpu_program_close(original);
    return status;
}

TEST(what_a_file_leaves_out_of_a_segment_is_loaded_as_zeros) {
    mbd_dpu_model *model = NULL;
    mbd_dpu_program *program = NULL;
    EXPECT_OK(mbd_dpu_model_create(1, &model, &test_error));
    uint8_t *wram = memset(mbd_dpu_model_memory(model, 0, MBD_DPU_WRAM), 7, 20);
    EXPECT_OK(open_with_sizes(10, 16, &program));
    EXPECT_OK(mbd_dpu_model_load(model, program, &test_error));
    assert_memory_equal(wram + 8, "\xff\xff\0\0\0\0\0\0\7", 9);
    mbd_dpu_program_close(program);
    mbd_dpu_model_close(model);
    EXPECT_ERROR(open_with_sizes(16, 8, &program), MBD_ERROR_CONTENT, "more bytes in the file");
    EXPECT_ERROR(open_with_sizes(14, 14, &program), MBD_ERROR_CONTENT, "whole number of words");
    EXPECT_ERROR(open_with_sizes(16, 1U << 31, &program), MBD_ERROR_CONTENT, "too large");
}

static mbd_dpu_program *reassembled(const uint8_t *elf, size_t bytes) {
    mbd_dpu_program *program = NULL;
    char *source = NULL;
    EXPECT_OK(mbd_dpu_program_from_elf(elf, bytes, &program, &test_error));
    EXPECT_OK(mbd_dpu_disassemble(program, false, &source, &test_error));
    mbd_dpu_program_close(program);
    program = assembled(source);
    free(source);
    return program;
}

TEST(data_keep_their_place_if_the_hosts_section_is_at_address_0) {
    mbd_dpu_program *program = assembled(".section .dpu_host; x: .quad -1; .text; stop");
    const size_t bytes = mbd_dpu_program_describe(program)->elf_bytes;
    _Alignas(Elf32_Ehdr) uint8_t elf[4096];
    memcpy(elf, mbd_dpu_program_describe(program)->elf, bytes);
    mbd_dpu_program_close(program);
    const Elf32_Ehdr *header = (const Elf32_Ehdr *)elf;
    Elf32_Shdr *sections = (Elf32_Shdr *)(elf + header->e_shoff);
    for (int i = 0; i < header->e_shnum; i++)
        if (sections[i].sh_addr == 8)
            sections[i].sh_addr = 0;
    program = reassembled(elf, bytes);
    assert_int_equal(mbd_dpu_program_describe(program)->wram_bytes, 16);
    mbd_dpu_program_close(program);
}

TEST(a_label_with_a_reserved_name_is_renamed) {
    static const char *const names[] = {"__sys_used_mram_end", "__bootstrap"};
    static const char label[] = "a_label_of_some_length";
    for (size_t i = 0; i < LENGTH(names); i++) {
        mbd_dpu_program *program = assembled("nop; a_label_of_some_length: "
                                             "jneq r0, r1, a_label_of_some_length");
        const mbd_dpu_program_info *info = mbd_dpu_program_describe(program);
        const size_t bytes = info->elf_bytes;
        const uint64_t jump = info->code[1];
        uint8_t elf[4096];
        memcpy(elf, info->elf, bytes);
        mbd_dpu_program_close(program);
        char *name = memmem(elf, bytes, label, sizeof label);
        assert_non_null(name);
        (void)snprintf(name, sizeof label, "%s", names[i]);
        program = reassembled(elf, bytes);
        assert_int_equal(mbd_dpu_program_describe(program)->code[1], jump);
        mbd_dpu_program_close(program);
    }
}

TEST(damaged_files_and_sources_are_refused_or_harmless) {
    mbd_dpu_program *original = assembled(every_section);
    const mbd_dpu_program_info *info = mbd_dpu_program_describe(original);
    mbd_dpu_model *model = NULL;
    EXPECT_OK(mbd_dpu_model_create(1, &model, &test_error));
    enum { ROUNDS = 300 };
    int accepted = 0;
    for (int round = 0; round < ROUNDS; round++) {
        uint8_t elf[4096];
        memcpy(elf, info->elf, info->elf_bytes);
        for (int i = 0; i < 3; i++)
            elf[random_below((int64_t)info->elf_bytes)] = (uint8_t)random_bits();
        const size_t bytes = round % 10 ? info->elf_bytes : (size_t)random_below(1000);
        mbd_dpu_program *program = NULL;
        mbd_status status = mbd_dpu_program_from_elf(elf, bytes, &program, &test_error);
        accepted += use_if_accepted(status, program, model);

        char text[sizeof every_section];
        memcpy(text, every_section, sizeof text);
        text[random_below(sizeof text - 1)] = every_section[random_below(sizeof text)];
        status = try_assembling(text, &program);
        accepted += use_if_accepted(status, program, model);
    }
    assert_in_range(accepted, ROUNDS / 10, 2 * ROUNDS - ROUNDS / 10);
    mbd_dpu_program_close(original);
    mbd_dpu_model_close(model);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(known_encodings),
        cmocka_unit_test(every_form_disassembles_to_its_bits),
        cmocka_unit_test(any_word_disassembles_to_its_bits),
        cmocka_unit_test(sections_and_symbols),
        cmocka_unit_test(expressions),
        cmocka_unit_test(macros_conditions_and_local_labels),
        cmocka_unit_test(sources_are_linked),
        cmocka_unit_test(mistakes_give_the_line_and_the_cause),
        cmocka_unit_test(small_inputs_cannot_cause_vast_work),
        cmocka_unit_test(what_a_file_leaves_out_of_a_segment_is_loaded_as_zeros),
        cmocka_unit_test(data_keep_their_place_if_the_hosts_section_is_at_address_0),
        cmocka_unit_test(a_label_with_a_reserved_name_is_renamed),
        cmocka_unit_test(damaged_files_and_sources_are_refused_or_harmless),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
