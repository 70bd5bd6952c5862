/* get and set for pointers, unions and bit-fields, whose bits lie in an opaque member's words. */
#include "layout/header.h"

/* A member, and the words of `holder` that it lies in. */
typedef struct tenancy {
    const mbd_header *header;
    const mbd_node *holder;
    mbd_node node;
    int outer_rank; /* the subscripts that lead to the holder */
    int64_t offset; /* from the first of those words */
    int64_t bytes;  /* of one value */
    int64_t first_word, words;
    bool fills_words; /* so a store need not read them */
} tenancy;

static void emit_word_loop(const tenancy *at, bool store) {
    const mbd_header *header = at->header;
    mbd_node outer = at->node;
    outer.rank = at->outer_rank;
    mbd_code arguments = mbd_subscripts(&outer, 0, ", k#");
    if (at->holder->member->words > 1)
        mbd_code_add(&arguments, ", %" PRId64 " + word", at->first_word);
    mbd_emit(header, "    for (int word = 0; word < %" PRId64 "; word++)\n", at->words);
    if (store)
        mbd_emit(header, "        @_poke%s(v, i%s, words[word]);\n", at->holder->name,
                 arguments.text);
    else
        mbd_emit(header, "        words[word] = @_peek%s(v, i%s);\n", at->holder->name,
                 arguments.text);
}

/* A bit-field is reached 8 bytes at a time. Without 8 to spare, gcc -O0 warns of the branch for one
 * that straddles. */
static void emit_words(const tenancy *at, bool reads) {
    const mbd_member *holder = at->holder->member;
    const bool is_bits = at->node.member->bits != 0;
    mbd_emit_subscript_checks(at->header, &at->node, at->outer_rank);
    mbd_emit(at->header, "    %s words[%" PRId64 "]%s;\n", holder->scalar_type,
             is_bits ? mbd_round_up(at->words, 8 / holder->bytes) + 8 / holder->bytes : at->words,
             is_bits ? " = {0}" : "");
    if (reads)
        emit_word_loop(at, false);
}

static void emit_get(const tenancy *at, const char *type) {
    const mbd_header *header = at->header;
    const mbd_member *member = at->node.member;
    emit_words(at, true);
    if (!member->bits) {
        mbd_emit(header,
                 "    MBD_IMAGE(%s);\n"
                 "    memcpy(image.bytes, (unsigned char *)words + %s, sizeof image.bytes);\n"
                 "    return image.value;\n",
                 type, mbd_element_offset(&at->node, at->outer_rank, at->offset).text);
        return;
    }
    mbd_emit(header,
             "    const uint64_t code = mbd_get_bits((unsigned char *)words, 8, %" PRId64
             ", %d);\n",
             8 * at->offset + member->first_bit, member->bits);
    if (member->kind == MBD_MEMBER_SIGNED)
        mbd_emit(header, "    return (%s)mbd_decode_signed(code, %d);\n", type, member->bits);
    else
        mbd_emit(header, "    return (%s)code;\n", type);
}

static void emit_set(const tenancy *at) {
    const mbd_member *member = at->node.member;
    emit_words(at, !at->fills_words);
    if (member->bits)
        mbd_emit(at->header,
                 "    mbd_put_bits((unsigned char *)words, 8, %" PRId64
                 ", %d, (uint64_t)value & mbd_low_bits(%d));\n",
                 8 * at->offset + member->first_bit, member->bits, member->bits);
    else
        mbd_emit(at->header, "    memcpy((unsigned char *)words + %s, &value, %" PRId64 ");\n",
                 mbd_element_offset(&at->node, at->outer_rank, at->offset).text, at->bytes);
    emit_word_loop(at, true);
    mbd_emit(at->header, "    return true;\n");
}

/* C gives neither the type nor the place of a bit-field, so an enum there is its integer. */
static void emit_tenant(const tenancy *at) {
    const mbd_header *header = at->header;
    const mbd_node *node = &at->node;
    const mbd_member *member = node->member;
    const bool needs_typedef =
        !member->bits && (member->kind == MBD_MEMBER_OPAQUE || member->is_enum);
    const mbd_code type = needs_typedef ? mbd_code_of("%s_type%s", header->options.name, node->name)
                                        : mbd_code_of("%s", member->scalar_type);
    if (needs_typedef)
        mbd_emit_typedef(header, node);
    if (!member->bits)
        mbd_emit(header, "MBD_CHECK_PLACE(%s, %s, %" PRId64 ", %" PRId64 ", @_STALE);\n",
                 header->declaration->type, node->path,
                 header->plan->fields[at->holder->first].struct_offset +
                     at->first_word * at->holder->member->bytes + at->offset,
                 at->bytes);
    const mbd_code subscripts = mbd_subscripts(node, 0, ", int k#");
    mbd_emit(header, "MBD_ACCESSOR %s @_get%s(const @ *v, @_at i%s) {\n", type.text, node->name,
             subscripts.text);
    emit_get(at, type.text);
    mbd_emit(header, "}\nMBD_ACCESSOR bool @_set%s(%s@ *v, @_at i%s, %s value) {\n", node->name,
             mbd_store_qualifier(header), subscripts.text, type.text);
    emit_set(at);
    mbd_emit(header, "}\n\n");
}

void mbd_emit_opaque_accessors(const mbd_header *header, const mbd_node *node) {
    const mbd_member *holder = node->member;
    tenancy at = {.header = header,
                  .holder = node,
                  .node = *node,
                  .outer_rank = node->rank - (holder->words > 1),
                  .bytes = holder->words * holder->bytes,
                  .words = holder->words,
                  .fills_words = true};
    at.node.rank = at.outer_rank;
    if (!holder->member_count)
        emit_tenant(&at);
    for (size_t i = 0; i < holder->member_count; i++) {
        const mbd_member *member = &holder->members[i];
        const int64_t span = member->bits ? mbd_divide_up(member->first_bit + member->bits, 8)
                                          : member->bytes * mbd_member_elements(member);
        at.node = node->sharers[i];
        at.bytes = member->bytes;
        at.first_word = member->offset / holder->bytes;
        at.offset = member->offset % holder->bytes;
        at.words = mbd_divide_up(at.offset + span, holder->bytes);
        at.fills_words = !member->bits && member->bytes == at.words * holder->bytes;
        emit_tenant(&at);
    }
}
