#include "layout_support.h"

#define ONE_OF(...) \
    ((const char *[]){__VA_ARGS__}[random_below(LENGTH(((const char *[]){__VA_ARGS__})))])

static const mbd_scalar_info *info(mbd_scalar type) {
    return mbd_scalar_describe(type);
}

void random_record(test_record *made) {
    static const char *const names[] = {"a", "b", "c", "d", "e", "f", "g", "h", "i", "j", "k", "l"};
    const int count = 1 + (int)random_below(MOST_TEST_LEAVES);
    const bool gaps = random_below(2);
    const bool uniform = random_below(3) == 0;
    const int bytes_in_four = (int)random_below(4); /* which windows take in bundles */
    mbd_scalar type = (mbd_scalar)random_below(MBD_SCALAR_END);
    int64_t end = 0;
    for (int i = 0; i < count; i++) {
        if (!uniform)
            type = (mbd_scalar)random_below(random_below(4) < bytes_in_four ? MBD_SCALAR_I16
                                                                            : MBD_SCALAR_END);
        end += gaps ? -end & (info(type)->bytes - 1) : 0;
        made->leaves[i] = (mbd_leaf){names[i], type, end};
        end += info(type)->bytes;
    }
    made->record = (mbd_record){made->leaves, count, end + (gaps ? random_below(5) : 0)};
}

static void append(char *text, const char *word) {
    const size_t length = strlen(text);
    (void)snprintf(text + length, LAYOUT_TEXT_BYTES - length, "%s ", word);
}

/* Words for the fields of one kind, the narrowest of which has this type. */
static void append_code(char *text, mbd_scalar type, bool lossless, bool *has_overflow) {
    const bool floats = info(type)->exponent_bits;
    char word[32];
    if (random_below(3) == 0) {
        type = floats ? (mbd_scalar)(MBD_SCALAR_F16 + random_below(4))
                      : (mbd_scalar)(MBD_SCALAR_I8 + random_below(8));
        type -= !floats && lossless && !info(type)->is_signed;
        (void)snprintf(word, sizeof word, "as=%s", info(type)->name);
        append(text, word);
    } else if (type == MBD_SCALAR_BF16) {
        return; /* an f16 beside it may have the narrower exponent */
    }
    const int e = 4 + (int)random_below(floats ? info(type)->exponent_bits - 3 : 1);
    const int m =
        3 + (int)random_below(floats ? (type == MBD_SCALAR_F16 ? 7 : info(type)->mantissa_bits) - 2
                                     : 1);
    const int least = lossless ? 4 : 1;
    if (floats)
        (void)snprintf(word, sizeof word, "float=e%dm%d", lossless ? e : e - (int)random_below(3),
                       lossless ? m : m - (int)random_below(3));
    else
        (void)snprintf(word, sizeof word, "bits=%d",
                       least + (int)random_below(8 * info(type)->bytes - least + 1));
    if (random_below(2))
        append(text, word);
    if (floats && random_below(3) == 0)
        append(text, "truncate");
    if (!lossless && !*has_overflow && (!floats || random_below(3) == 0))
        append(text, floats ? "saturate" : ONE_OF("wrap", "saturate", "keep-sign"));
    *has_overflow = true;
}

void random_layout_text(const mbd_record *record, bool lossless, char text[LAYOUT_TEXT_BYTES]) {
    const int rules = 1 + (int)(random_below(2) * random_below(4));
    int rule_of[MOST_TEST_LEAVES];
    for (int i = 0; i < record->leaf_count; i++)
        rule_of[i] = (int)random_below(rules);
    text[0] = '\0';
    for (int rule = 0; rule < rules; rule++) {
        mbd_scalar narrowest[2] = {MBD_SCALAR_END, MBD_SCALAR_END};
        for (int i = 0, taken = 0; i < record->leaf_count; i++) {
            const mbd_scalar type = record->leaves[i].type;
            mbd_scalar *kind = &narrowest[info(type)->exponent_bits != 0];
            if (rule_of[i] != rule)
                continue;
            append(text, taken++ ? "," : ";");
            append(text, record->leaves[i].path);
            *kind = type < *kind ? type : *kind;
        }
        if (narrowest[0] == narrowest[1])
            continue;
        append(text, ONE_OF("aos", "aos", "soa", "soa", "soa", "aosoa=8", "aosoa=3", "aosoa=16"));
        append(text, ONE_OF("", "", "packed"));
        append(text, ONE_OF("", "", "single-blob"));
        append(text, ONE_OF("", "", "order=increasing", "order=decreasing"));
        append(text, ONE_OF("", "", "", "", "", "bytesplit", "byteswap", "bytesplit byteswap"));
        bool has_overflow = false;
        for (int kind = 0; kind < 2; kind++)
            if (narrowest[kind] != MBD_SCALAR_END && random_below(2))
                append_code(text, narrowest[kind], lossless, &has_overflow);
    }
}

static uint64_t low_bits(int bits) {
    return (unsigned)bits >= 64 ? UINT64_MAX : (UINT64_C(1) << bits) - 1;
}

static double float_value(uint64_t code, int e, int m) {
    const int exponent = (int)(code >> m & low_bits(e));
    const double fraction = (double)(code & low_bits(m));
    const double magnitude = exponent == (int)low_bits(e)
                                 ? (fraction != 0 ? NAN : INFINITY)
                                 : ldexp(fraction + (exponent ? ldexp(1, m) : 0),
                                         (exponent ? exponent : 1) - (int)low_bits(e - 1) - m);
    return code >> (e + m) & 1 ? -magnitude : magnitude;
}

/* For a value that is not NaN. */
static uint64_t float_code(double value, int e, int m, bool truncate, bool saturate) {
    const uint64_t sign = (uint64_t)(signbit(value) != 0) << (e + m);
    const uint64_t infinity = low_bits(e) << m;
    const int least = 1 - (int)low_bits(e - 1);
    if (isinf(value) || value == 0)
        return sign | (value != 0 ? infinity : 0);
    const int exponent = ilogb(value) < least ? least : ilogb(value);
    if (truncate && ilogb(value) < least)
        return sign;
    const double digits = (truncate ? trunc : nearbyint)(ldexp(fabs(value), m - exponent));
    if (exponent > 1 - least)
        return sign | (infinity - saturate);
    const uint64_t code = ((uint64_t)(exponent - least) << m) + (uint64_t)digits;
    return sign | (code - (saturate && code == infinity));
}

static uint64_t random_value(mbd_scalar type, bool narrow) {
    const int e = info(type)->exponent_bits;
    const int m = info(type)->mantissa_bits;
    if (type == MBD_SCALAR_BOOL)
        return random_bits() & 1;
    if (!e && narrow)
        return (uint64_t)(random_below(8) - 4 * info(type)->is_signed);
    if (!e)
        return (uint64_t)((int64_t)random_bits() >> random_below(64));
    if (narrow)
        return float_code(ldexp((double)(random_below(31) - 15), (int)random_below(8) - 5), e, m, 0,
                          0);
    const int range = random_below(2) ? 20 : 1 << (e - 1);
    const double digits = ldexp((double)((int64_t)random_bits() >> (9 + random_below(54))), 0);
    const double value =
        digits ? ldexp(digits, (int)random_below(2 * range) - range - ilogb(digits)) : 0;
    const uint64_t code = float_code(value, e, m, false, false);
    /* LLAMA's treatment of subnormals is left to its own vectors. */
    return code >> m & low_bits(e) ? code : code & ~low_bits(m);
}

void fill_structs(const mbd_record *record, uint8_t *structs, int64_t count, bool narrow) {
    for (int64_t i = 0; i < count; i++)
        for (int k = 0; k < record->leaf_count; k++) {
            const mbd_leaf *leaf = &record->leaves[k];
            const uint64_t value = random_value(leaf->type, narrow);
            memcpy(structs + i * record->bytes + leaf->offset, &value,
                   (size_t)info(leaf->type)->bytes);
        }
}

mbd_layout *make_layout(const mbd_record *record, const char *text) {
    mbd_layout *layout = NULL;
    EXPECT_OK(mbd_layout_create(record, text, NULL, &layout, &test_error));
    return layout;
}

mbd_view *guarded_view(const mbd_layout *layout, mbd_extents extents) {
    int64_t slots = 0;
    int64_t sizes[MOST_TEST_LEAVES];
    mbd_blob blobs[MOST_TEST_LEAVES];
    const int count = mbd_layout_plan(layout)->blob_count;
    EXPECT_OK(mbd_extents_slots(&extents, MBD_SCALAR_I64, &slots, &test_error));
    EXPECT_OK(mbd_layout_measure(layout, slots, sizes, NULL, &test_error));
    for (int i = 0; i < count; i++)
        blobs[i] =
            (mbd_blob){memset(guarded(sizes[i], random_below(4)), 0, (size_t)sizes[i]), sizes[i]};
    mbd_view *view = NULL;
    EXPECT_OK(mbd_view_wrap(layout, &extents, blobs, count, false, &view, &test_error));
    return view;
}

__extension__ typedef __int128 wide_int;

static wide_int integer_value(uint64_t code, int bits, bool is_signed) {
    return (wide_int)code - (is_signed && code >> (bits - 1) ? (wide_int)1 << bits : 0);
}

static wide_int fit(wide_int value, int bits, bool is_signed, mbd_overflow overflow) {
    const wide_int span = (wide_int)1 << (bits - is_signed);
    const wide_int least = is_signed ? -span : 0;
    if (overflow == MBD_OVERFLOW_SATURATE)
        return value < least ? least : value >= span ? span - 1 : value;
    if (overflow == MBD_OVERFLOW_KEEP_SIGN)
        return (value & (span - 1)) + (value < 0 ? least : 0);
    return value;
}

uint64_t model_encode(const mbd_field *field, const uint8_t *value) {
    const mbd_scalar_info *type = info(field->type);
    uint64_t bits = 0;
    memcpy(&bits, value, (size_t)type->bytes);
    if (type->exponent_bits)
        return float_code(float_value(bits, type->exponent_bits, type->mantissa_bits),
                          field->exponent_bits, field->mantissa_bits,
                          field->rounding == MBD_ROUND_TRUNCATE,
                          field->overflow == MBD_OVERFLOW_SATURATE);
    return (uint64_t)fit(integer_value(bits, 8 * type->bytes, type->is_signed), field->bits,
                         info(field->stored)->is_signed, field->overflow) &
           low_bits(field->bits);
}

void model_decode(const mbd_field *field, uint64_t code, uint8_t *value) {
    const mbd_scalar_info *type = info(field->type);
    uint64_t bits = 0;
    if (type->exponent_bits)
        bits = float_code(float_value(code, field->exponent_bits, field->mantissa_bits),
                          type->exponent_bits, type->mantissa_bits, false, false);
    else if (field->type == MBD_SCALAR_BOOL)
        bits = integer_value(code, field->bits, info(field->stored)->is_signed) > 0;
    else
        bits = (uint64_t)fit(integer_value(code, field->bits, info(field->stored)->is_signed),
                             8 * type->bytes, type->is_signed, field->overflow);
    memcpy(value, &bits, (size_t)type->bytes);
}

int64_t model_bit(const mbd_field *field, int64_t slots, int64_t start, int bit) {
    if (!field->bytes)
        return start + bit;
    const int byte = field->byteswap ? field->bytes - 1 - bit / 8 : bit / 8;
    return start + 8 * byte * (field->plane ? field->plane : slots) + bit % 8;
}

static void (*isa_check)(void);

static void check_once(mbd_format format) {
    if (format == MBD_F32)
        isa_check();
}

void for_each_isa(void (*check)(void)) {
    isa_check = check;
    for_each_variant(check_once);
}
