/* What the profiler reads of a running program: its machine code, and its list of mappings. */
#include "fuzz.h"

#include "base/arith.h"
#include "profile/rebuild.h"
#include "profile/survey.h"

static void rebuild(const uint8_t *data, size_t size, mbd_architecture architecture) {
    mbd_code code = {.architecture = architecture, .counter = 0x401000};
    code.size = size < sizeof code.bytes ? size : sizeof code.bytes;
    code.before = (size_t)mbd_min((int64_t)code.size / 8 * 4, MBD_CODE_BEFORE);
    memcpy(code.bytes, data, code.size);
    mbd_recipe recipe;
    mbd_recipe_make(&code, size % 2, &recipe);
    CHECK(recipe.count >= 0 && recipe.count <= MBD_RECIPE_LENGTH);
    if (!recipe.count)
        return;
    mbd_registers registers = {architecture, mbd_general_registers(architecture), {0}, false};
    for (size_t i = 0; i < MBD_MOST_REGISTERS; i++)
        registers.values[i] = digest(i + 1, data, 1);
    mbd_rebuilt found[MBD_MOST_OPERANDS];
    CHECK(mbd_recipe_follow(&recipe, &registers, found) <= MBD_MOST_OPERANDS);
    for (int step = 0; step < recipe.accessor; step++)
        (void)mbd_recipe_nearby(&recipe, &registers, step, &found->address);
}

void fuzz_process(const uint8_t *data, size_t size) {
    if (!size)
        return;
    rebuild(data, size, size % 4 < 2 ? MBD_ARCHITECTURE_X86_64 : MBD_ARCHITECTURE_ARM64);
    mbd_survey survey = {.lines = text_copy(data, size)};
    survey.size = strlen(survey.lines) + 1;
    mbd_map_event mapping;
    size_t position = 0;
    if (mbd_survey_next(&survey, &position, &mapping))
        (void)digest_text(0, mapping.name);
    free(survey.lines);
}
