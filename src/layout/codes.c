/* Which rule each field falls under, and how that rule turns its values into bits. */
#include "layout/plan.h"

#include <stdlib.h>

static bool is_float(mbd_scalar type) {
    return mbd_scalar_describe(type)->exponent_bits != 0;
}

/* The place among the sorted paths of the first that begins with `start`, or else of the first
 * after those. */
static int search_paths(const mbd_layout *layout, mbd_token start, bool after) {
    int low = 0;
    for (int high = layout->plan.field_count; low < high;) {
        const int middle = low + (high - low) / 2;
        if (strncmp(layout->by_path[middle]->path, start.start, (size_t)start.length) < after)
            low = middle + 1;
        else
            high = middle;
    }
    return low;
}

static mbd_status claim_fields(mbd_layout *layout, const mbd_rule *rule, int index,
                               mbd_error *error) {
    mbd_token list = rule->selectors;
    for (mbd_token selector; mbd_next_selector(&list, &selector);) {
        bool matched = false;
        bool claimed = false;
        const char *star = memchr(selector.start, '*', (size_t)selector.length);
        const mbd_token literal = {selector.start,
                                   star ? (int)(star - selector.start) : selector.length};
        const int end = search_paths(layout, literal, true);
        for (int i = search_paths(layout, literal, false); i < end; i++) {
            const int number = (int)(layout->by_path[i] - layout->fields);
            mbd_field *field = &layout->fields[number];
            if (!mbd_selects(selector, field->path))
                continue;
            matched = true;
            if (field->rule < 0) {
                field->rule = index;
                layout->by_rule[layout->rule_starts[index + 1]++] = number;
            }
            claimed |= field->rule == index;
        }
        if (!matched)
            return MBD_FAIL_AT(error, rule, selector, "no field matches '%.*s'%s",
                               MBD_SHOWN(selector), mbd_nearest_path(&layout->plan, selector).text);
        /* A closing '*' that finds nothing left is a habit, not a mistake. */
        const bool closes = mbd_same_token(selector, mbd_token_of("*"));
        if (!claimed && !closes && !layout->plan.warning) {
            (void)MBD_FAIL_AT(&layout->warning, rule, selector,
                              "'%.*s' has no effect: earlier rules took all its fields",
                              MBD_SHOWN(selector));
            layout->plan.warning = layout->warning.message;
        }
    }
    return MBD_OK;
}

static mbd_status fail_unbound(mbd_layout *layout, const mbd_rule *rule, const char *name,
                               mbd_hint hint, const mbd_layout_options *options, mbd_error *error) {
    if (!options->allow_unbound)
        return MBD_FAIL_AT(error, rule, hint.typed, "no functions were given for '%.100s'%s", name,
                           hint.text);
    if (!layout->unbound)
        layout->unbound = name;
    return MBD_OK;
}

static mbd_status bind_map(mbd_layout *layout, const mbd_rule *rule, mbd_user_map *map,
                           const mbd_layout_options *options, mbd_error *error) {
    map->name = mbd_layout_keep(layout, rule->map);
    mbd_hint hint = {.typed = rule->map};
    for (int i = 0; i < options->map_count; i++) {
        const mbd_user_map *given = &options->maps[i];
        if (strcmp(given->name, map->name) == 0) {
            *map = (mbd_user_map){map->name, given->bytes, given->offset, given->context};
            return MBD_OK;
        }
        mbd_hint_offer(&hint, mbd_token_of(given->name));
    }
    return fail_unbound(layout, rule, map->name, hint, options, error);
}

static mbd_status bind_codec(mbd_layout *layout, const mbd_rule *rule, mbd_user_codec *codec,
                             const mbd_layout_options *options, mbd_error *error) {
    codec->name = mbd_layout_keep(layout, rule->codec);
    mbd_hint hint = {.typed = rule->codec};
    for (int i = 0; i < options->codec_count; i++) {
        const mbd_user_codec *given = &options->codecs[i];
        if (strcmp(given->name, codec->name) == 0) {
            *codec = (mbd_user_codec){codec->name, given->store, given->load, given->context};
            return MBD_OK;
        }
        mbd_hint_offer(&hint, mbd_token_of(given->name));
    }
    return fail_unbound(layout, rule, codec->name, hint, options, error);
}

/* The as= that is meant for a field, or -1. Only a codec can cross between integers and floats. */
static int find_as(const mbd_rule *rule, mbd_scalar type) {
    const int kind = is_float(type) ? MBD_AS_FLOATS : MBD_AS_INTEGERS;
    const int other_kind = MBD_AS_FLOATS + MBD_AS_INTEGERS - kind;
    if (rule->as[type].word.start)
        return (int)type;
    if (rule->as[kind].word.start)
        return kind;
    return rule->codec.start && rule->as[other_kind].word.start ? other_kind : -1;
}

/* What a rule's fields have made use of. */
typedef struct usage {
    const mbd_field *first;
    bool as[MBD_AS_END];
    bool integers, floats;
} usage;

static mbd_status choose_code(const mbd_rule *rule, mbd_field *field, usage *used,
                              mbd_error *error) {
    field->byteswap = mbd_rule_says(rule, MBD_WORD_BYTESWAP);
    field->counted = mbd_rule_says(rule, MBD_WORD_COUNT);
    const int as = field->is_opaque ? -1 : find_as(rule, field->type);
    if (as >= 0) {
        used->as[as] = true;
        field->stored = rule->as[as].type;
        if (is_float(field->stored) != is_float(field->type) && !field->codec)
            return MBD_FAIL_AT(error, rule, rule->as[as].word,
                               "'%.*s' needs a codec=NAME to convert between integers and floats",
                               MBD_SHOWN(rule->as[as].word));
    }
    const mbd_scalar_info *stored = mbd_scalar_describe(field->stored);
    const bool floats = is_float(field->stored);
    field->is_plain = true;
    field->bits = 8 * stored->bytes;
    field->exponent_bits = stored->exponent_bits;
    field->mantissa_bits = stored->mantissa_bits;
    if (field->is_opaque)
        return MBD_OK;
    *(floats ? &used->floats : &used->integers) = true;
    const mbd_token narrowing = rule->words[floats ? MBD_WORD_FLOAT : MBD_WORD_BITS];
    field->is_plain = !narrowing.start;
    if (narrowing.start && floats) {
        field->exponent_bits = rule->exponent_bits;
        field->mantissa_bits = rule->mantissa_bits;
        field->bits = 1 + rule->exponent_bits + rule->mantissa_bits;
    } else if (narrowing.start) {
        field->bits = rule->bits;
    }
    if (field->bits > 8 * stored->bytes || field->exponent_bits > stored->exponent_bits ||
        field->mantissa_bits > stored->mantissa_bits)
        return MBD_FAIL_AT(error, rule, narrowing, "'%.*s' is wider than '%.200s', which is %s",
                           MBD_SHOWN(narrowing), field->path, stored->name);
    if (!floats || rule->overflow == MBD_OVERFLOW_SATURATE)
        field->overflow = rule->overflow;
    if (floats && mbd_rule_says(rule, MBD_WORD_TRUNCATE))
        field->rounding = MBD_ROUND_TRUNCATE;
    return MBD_OK;
}

/* A word passes over fields of the other kind, but one that reaches no field is a mistake. */
static mbd_status check_usage(const mbd_rule *rule, const usage *used, mbd_error *error) {
    const struct {
        mbd_word word;
        bool is_used;
        const char *advice;
    } words[] = {
        {MBD_WORD_BITS, used->integers, "use float=eEmM"},
        {MBD_WORD_FLOAT, used->floats, "use bits=N"},
        {MBD_WORD_TRUNCATE, used->floats, "use wrap, saturate or keep-sign"},
        {MBD_WORD_OVERFLOW, used->integers || rule->overflow == MBD_OVERFLOW_SATURATE,
         "a float can only saturate"},
        {MBD_WORD_CODEC, used->integers || used->floats, NULL},
    };
    mbd_token idle = {0};
    const char *advice = "only a codec=NAME converts between integers and floats";
    for (int i = 0; i < MBD_AS_END; i++)
        if (rule->as[i].word.start && !used->as[i] && i >= MBD_AS_INTEGERS)
            idle = rule->as[i].word;
    for (size_t i = 0; i < MBD_COUNT(words) && !idle.start; i++)
        if (mbd_rule_says(rule, words[i].word) && !words[i].is_used) {
            idle = rule->words[words[i].word];
            advice = words[i].advice;
        }
    if (!idle.start)
        return MBD_OK;
    const bool is_opaque = used->first->is_opaque;
    return MBD_FAIL_AT(error, rule, idle,
                       "'%.*s' applies to none of this rule's fields ('%.200s' is %s): %s",
                       MBD_SHOWN(idle), used->first->path,
                       is_opaque ? "opaque" : mbd_scalar_describe(used->first->stored)->name,
                       is_opaque ? "pointers, unions and bit-fields keep all their bits" : advice);
}

static mbd_status apply_rule(mbd_layout *layout, const mbd_rule *rule, int index,
                             const mbd_layout_options *options, mbd_error *error) {
    mbd_binding *binding = &layout->bindings[index];
    const int *first = layout->by_rule + layout->rule_starts[index];
    const int *end = layout->by_rule + layout->rule_starts[index + 1];
    if (first == end)
        return MBD_OK;
    if (rule->map.start)
        MBD_TRY(bind_map(layout, rule, &binding->map, options, error));
    if (rule->codec.start)
        MBD_TRY(bind_codec(layout, rule, &binding->codec, options, error));
    layout->calls_user |= rule->map.start || rule->codec.start;
    usage used = {.first = &layout->fields[*first]};
    for (const int *number = first; number < end; number++) {
        mbd_field *field = &layout->fields[*number];
        field->codec = field->is_opaque ? NULL : binding->codec.name;
        MBD_TRY(choose_code(rule, field, &used, error));
    }
    return check_usage(rule, &used, error);
}

static int ascending(const void *a, const void *b) {
    return *(const int *)a - *(const int *)b;
}

mbd_status mbd_choose_codes(mbd_layout *layout, const mbd_rule *rules, int rule_count,
                            const mbd_layout_options *options, mbd_error *error) {
    for (int i = 0; i < rule_count; i++) {
        const int first = layout->rule_starts[i + 1] = layout->rule_starts[i];
        MBD_TRY(claim_fields(layout, &rules[i], i, error));
        qsort(layout->by_rule + first, (size_t)(layout->rule_starts[i + 1] - first), sizeof(int),
              ascending);
        MBD_TRY(apply_rule(layout, &rules[i], i, options, error));
    }
    for (int i = 0; i < layout->plan.field_count; i++)
        if (layout->fields[i].rule < 0)
            return MBD_FAIL(error, MBD_ERROR_ARGUMENT,
                            "no rule of the layout matches the field '%.200s': end it with one "
                            "such as '; * aos'",
                            layout->fields[i].path);
    return MBD_OK;
}
