/* A view of struct node against the compiler's own idea of it. */
#include "nodes.h"

#include "expect.h"

static int twice(int n) {
    return 2 * n;
}

static struct node others[2] = {{1,
                                 LIGHT,
                                 NULL,
                                 {{NULL}},
                                 NULL,
                                 0,
                                 0,
                                 false,
                                 LIGHT,
                                 0,
                                 0,
                                 0,
                                 {{0, 0, 0}},
                                 {{0}},
                                 {{NULL, 0}},
                                 0},
                                {-9,
                                 DARK,
                                 others,
                                 {{NULL, others}, {others + 1, NULL}},
                                 twice,
                                 5,
                                 -1000,
                                 true,
                                 DARK,
                                 '0',
                                 100,
                                 UINT64_C(1) << 56,
                                 {{1, 2, 3}},
                                 {{0.5}, {1.5}},
                                 {{others, 30}, {others + 1, 7}},
                                 0.1L}};

static void check_record(const struct node *got) {
    EXPECT(got->id == -9 && got->shade == DARK && got->next == others && got->visit(4) == 8);
    EXPECT(got->children[1][0] == others + 1 && got->small == 5 && got->offset == -1000);
    EXPECT(got->alive && got->tone == DARK && got->after == '0' && got->wide == UINT64_C(1) << 56);
    EXPECT(got->z == 3 && got->numbers[1].real == 1.5 && got->precise == others[1].precise);
    EXPECT(got->links[1].to == others + 1 && got->links[1].weight == 7);
}

static void check_members(const nodes *v, nodes_at i) {
    EXPECT(nodes_get_id(v, i) == -9 && nodes_get_shade(v, i) == DARK);
    EXPECT(nodes_get_next(v, i)->id == 1 && nodes_get_visit(v, i)(4) == 8);
    EXPECT(nodes_get_children(v, i, 0, 1) == others && !nodes_get_children(v, i, 1, 1));
    EXPECT(nodes_get_small(v, i) == 5 && nodes_get_offset(v, i) == -1000 && nodes_get_alive(v, i));
    EXPECT(nodes_get_tone(v, i) == DARK && nodes_get_low(v, i) == 100);
    EXPECT(nodes_get_wide(v, i) == UINT64_C(1) << 56);
    EXPECT(nodes_get_y(v, i) == 2 && nodes_get_axes(v, i, 2) == 3);
    EXPECT(nodes_get_numbers(v, i, 1).real == 1.5 && nodes_get_precise(v, i) == others[1].precise);
    EXPECT(nodes_get_links_to(v, i, 1) == others + 1 && nodes_get_links(v, i, 0).weight == 30);
}

/* Each store must leave its neighbours alone. */
static void change_members(const nodes *v, nodes_at i) {
    nodes_set_offset(v, i, 1023);
    nodes_set_small(v, i, 8 + 2);
    nodes_set_wide(v, i, 3);
    nodes_set_axes(v, i, 1, 20);
    nodes_set_flag(v, i, 9);
    nodes_set_children(v, i, 1, 1, others);
    nodes_set_links_weight(v, i, 0, 4);
    const struct node got = nodes_get(v, i);
    EXPECT(got.offset == 1023 && got.small == 2 && got.alive && got.tone == DARK);
    EXPECT(got.low == 100 && got.wide == 3 && got.y == 20 && got.z == 3 && got.flag == 9);
    EXPECT(got.children[1][1] == others && got.children[1][0] == others + 1);
    EXPECT(got.links[0].weight == 4 && got.links[1].weight == 7);
    nodes_set_text(v, i, subject);
    EXPECT(nodes_get(v, i).text == subject && nodes_get_z(v, i) == 3);
}

int main(void) {
    nodes v, copy;
    subject = nodes_TEXT;
    if (!nodes_alloc(&v, 11) || !nodes_alloc(&copy, 11))
        return 1;
    EXPECT(nodes_set(&v, nodes_index(&v, 9), others[1]));
    MBD_EACH_SIMD(nodes, &v, i, nodes_store(&copy, i, nodes_load(&v, i)));
    const struct node got = nodes_get(&copy, nodes_index(&copy, 9));
    check_record(&got);

    mbd_view *shared = NULL;
    EXPECT(nodes_share(&v, &shared, NULL) == MBD_OK);
    EXPECT(mbd_view_store(shared, 3, 2, others, NULL) == MBD_OK);
    mbd_view_close(shared);
    check_members(&v, nodes_index(&v, 4));
    change_members(&v, nodes_index(&v, 4));
    nodes_free(&v);
    nodes_free(&copy);
    return 0;
}
