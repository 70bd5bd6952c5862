/* Layouts, traces, placement and DPU tools. */
#include "scenarios.h"

typedef struct particle {
    float x, mass;
    int32_t id;
} particle;

static int views(void) {
    enum { COUNT = 600 };
    static const mbd_leaf leaves[] = {MBD_LEAF(particle, x, MBD_SCALAR_F32),
                                      MBD_LEAF(particle, mass, MBD_SCALAR_F32),
                                      MBD_LEAF(particle, id, MBD_SCALAR_I32)};
    const mbd_record record = {leaves, LENGTH(leaves), sizeof(particle)};
    const mbd_extents extents = MBD_EXTENTS_OF(COUNT);
    static particle particles[COUNT];
    OWNED(layout) plain = NULL;
    OWNED(layout) fancy = NULL;
    OWNED(view) in_file = NULL;
    OWNED(view) made = NULL;
    OWNED(view) wrapped = NULL;
    AGAIN(mbd_layout_of_struct(&record, &plain, &error));
    AGAIN(mbd_layout_create(&record, "id soa bits=20 count; mass as=f16 heatmap=64; * aosoa=8",
                            NULL, &fancy, &error));
    AGAIN(mbd_view_open(plain, &extents, "../particles.bin", 0, &in_file, &error));
    AGAIN(mbd_view_create(fancy, &extents, &made, &error));
    AGAIN(mbd_view_wrap(plain, &extents, &(mbd_blob){particles, sizeof particles}, 1, false,
                        &wrapped, &error));
    AGAIN(mbd_view_copy(made, in_file, NULL, &error));
    AGAIN(mbd_view_copy(wrapped, made, NULL, &error));
    show(particles, sizeof particles);
    int32_t ids[COUNT];
    AGAIN(mbd_view_unpack(made, 2, 0, COUNT, ids, &error));
    AGAIN(mbd_view_store(made, 1, COUNT - 1, particles, &error));
    AGAIN(mbd_view_pack(made, 2, 0, COUNT, ids, &error));
    AGAIN(mbd_view_load(made, 0, COUNT, particles, &error));
    show(particles, sizeof particles);
    return DONE;
}

static int counters(void) {
    const mbd_counters *own = mbd_counters_of_thread(&counted_layout);
    if (own) {
        mbd_heat_cover(own->heat, 4096, 64);
        mbd_count_add(own->fields, 5);
        mbd_count_add(own->heat->cell_count ? own->heat->cells : &own->heat->lost, 5);
    }
    ONCE(mbd_counters_write("out.trace", &error));
    return DONE;
}

static int trace_reader(void) {
    OWNED(trace_reader) reader = NULL;
    AGAIN(mbd_trace_reader_open("../run.trace", &reader, &error));
    mbd_sample samples[256];
    for (size_t count = LENGTH(samples); count == LENGTH(samples);) {
        ONCE(mbd_trace_reader_next(reader, samples, LENGTH(samples), &count, &error));
        show(&count, sizeof count);
    }
    show(&(bool){mbd_trace_reader_complete(reader)}, sizeof(bool));
    return DONE;
}

static int analysis(void) {
    OWNED(analyser) analyser = NULL;
    AGAIN(mbd_analyser_create(&analyser, &error));
    const mbd_sink sink = mbd_analyser_sink(analyser);
    ONCE(mbd_trace_replay("../run.trace", &sink, NULL, &error));
    const mbd_analysis *result = NULL;
    ONCE(mbd_analyser_finish(analyser, &result, &error));
    __attribute__((cleanup(mbd_placement_free))) mbd_placement placement = {0};
    ONCE(mbd_plan_placement(result, 16 << 20, &placement, &error));
    show(&placement.bytes, sizeof placement.bytes);
    mbd_what_if what_if;
    AGAIN(mbd_predict_slowdowns(result, NULL, &what_if, &error));
    show(what_if.predictions, what_if.count * sizeof *what_if.predictions);
    return DONE;
}

static int planner(void) {
    enum { BLOCKS = 40, BLOCK = 2 << 20 };
    mbd_planner_options options = MBD_PLANNER_OPTIONS_INIT;
    options.fast_bytes = (uint64_t)8 * BLOCK;
    OWNED(planner) made = NULL;
    AGAIN(mbd_planner_create(&options, &made, &error));
    mbd_residence blocks[BLOCKS];
    mbd_item items[BLOCKS];
    for (uint64_t i = 0; i < BLOCKS; i++) {
        blocks[i] = (mbd_residence){7, false, 0x7f0000000000 + (BLOCKS - i) * BLOCK, BLOCK, 0};
        items[i] = (mbd_item){(double)(i * 7 % 11), i + 1};
    }
    AGAIN(mbd_planner_observe(made, blocks, BLOCKS, &error));
    const mbd_sink sink = mbd_planner_sink(made);
    ONCE(mbd_trace_replay("../run.trace", &sink, NULL, &error));
    AGAIN(mbd_planner_forget(made, 7, blocks[1].address, blocks[0].address, &error));
    for (uint64_t second = 1; second < 30; second += 10) {
        const mbd_decision *decision = NULL;
        ONCE(mbd_planner_decide(made, second * 1000000000, &decision, &error));
        show(&decision->slow_bytes, sizeof decision->slow_bytes);
    }
    uint32_t order[BLOCKS];
    size_t placed = 0;
    AGAIN(mbd_fill_budget(items, BLOCKS, 100, order, &placed, &error));
    show(order, sizeof order);
    return DONE;
}

static int dpu(void) {
    OWNED(dpu_program) assembled = NULL;
    OWNED(dpu_program) copy = NULL;
    OWNED(dpu_model) model = NULL;
    AGAIN(mbd_dpu_assemble(&(mbd_dpu_source){.name = "../sum.s"}, 1, NULL, &assembled, &error));
    const mbd_dpu_program_info *info = mbd_dpu_program_describe(assembled);
    AGAIN(mbd_dpu_program_from_elf(info->elf, info->elf_bytes, &copy, &error));
    AGAIN(mbd_dpu_model_create(2, &model, &error));
    AGAIN(mbd_dpu_model_load(model, copy, &error));
    int32_t values[] = {2, 40};
    AGAIN(mbd_dpu_model_write(model, MBD_DPU_ALL, "count", 0, values, 4, &error));
    AGAIN(mbd_dpu_model_write(model, MBD_DPU_ALL, "values", 0, values, 8, &error));
    AGAIN(mbd_dpu_model_run(model, NULL, NULL, &error));
    AGAIN(mbd_dpu_model_read(model, 1, "total", 0, values, 4, &error));
    show(values, sizeof values);
    return DONE;
}

const scenario other_scenarios[] = {{"views", views},
                                    {"counters", counters},
                                    {"trace", trace_reader},
                                    {"analysis", analysis},
                                    {"planner", planner},
                                    {"dpu", dpu},
                                    {NULL, NULL}};
