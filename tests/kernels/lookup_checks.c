/* Ids, gather, sum, max and the gates, against plain loops over the reference's values. */
#include "checks.h"

enum { TABLE_ROWS = 3, MOST_BAGS = 4, LONGEST_BAG = 35 };

/* Ids below `rows`. One is bad unless `bad` is negative. */
static mbd_ids random_ids(int64_t count, int64_t rows, int64_t bad, int64_t *plain) {
    const mbd_format format = random_below(2) ? MBD_I64 : MBD_I32;
    const int64_t size = mbd_value_bytes(format);
    const int64_t bad_ids[] = {rows, -1, INT32_MIN, INT32_MAX, INT64_C(1) << 32, INT64_MIN};
    uint8_t *data = room_for(format, count);
    for (int64_t i = 0; i < count; i++) {
        plain[i] = i == bad ? bad_ids[random_below(size == 8 ? 6 : 4)] : random_below(rows);
        memcpy(data + i * size, plain + i, (size_t)size);
    }
    return (mbd_ids){.data = data, .count = count, .format = format};
}

/* Some rows have copies. The map is written out here, from what hot_map.h says of it. */
static void check_redirect(const mbd_id_kernels *kernels, int64_t count) {
    enum { MOST_IDS = 600, BITS = 4, ROWS = 200, STRIDE = 24 };
    begin_case("%" PRId64 " ids among hot rows", count);
    uint32_t slots[1 << BITS];
    memset(slots, 0xff, sizeof slots);
    mbd_hot_map map = {slots, BITS, 0, STRIDE, random_bytes(STRIDE << BITS)};
    const uint8_t *copies[ROWS] = {0};
    for (uint32_t row = 0; row < ROWS && map.count < 13; row += 3) {
        uint32_t *slot = &slots[(row ^ row / 16) % 16];
        if (*slot == MBD_EMPTY_HOT_SLOT) {
            copies[row] = map.rows + map.count * STRIDE;
            *slot = row ^ map.count++;
        }
    }
    int64_t plain[MOST_IDS];
    const mbd_ids ids = random_ids(count, ROWS, -1, plain);
    const uint8_t **places = memset(room_for(MBD_U64, count), 0, (size_t)count * sizeof *places);
    int64_t hits = kernels->redirect(&map, ids, places);
    for (int64_t i = 0; i < count; i++) {
        EXPECT(places[i] == copies[plain[i]]);
        hits -= places[i] != NULL;
    }
    EXPECT(hits == 0);
}

void check_ids(void) {
    enum { MOST_IDS = 70, ROWS = 50 };
    const mbd_id_kernels *kernels = mbd_current_kernels()->ids;
    if (!IS_DUE(kernels->locate))
        return;
    for (int64_t count = 1; count < 600; count += count < 40 ? 1 : 108)
        check_redirect(kernels, count);
    for (int64_t round = 0; round < 4 * MOST_IDS; round++) {
        const int64_t count = 1 + round / 4;
        const int64_t size = 1 << random_below(4);
        const int64_t bad = round % 2 ? random_below(count) : -1;
        begin_case("%" PRId64 " ids of %" PRId64 "-byte rows, bad at %" PRId64, count, size, bad);
        const int64_t stride = size + (random_below(4) == 0);
        const mbd_strided_rows rows = {random_bytes((ROWS - 1) * stride + size), stride, ROWS};
        int64_t plain[MOST_IDS];
        const mbd_ids ids = random_ids(count, ROWS, bad, plain);
        const uint8_t **places = room_for(MBD_U64, count);
        uint8_t *values = room_for(MBD_U8, count * size);
        EXPECT(kernels->locate(&ids, 0, count, &rows, places) == (bad < 0));
        EXPECT(kernels->copy_values(ids, rows, size, values) == (bad < 0));
        for (int64_t i = 0; bad < 0 && i < count; i++) {
            EXPECT(places[i] == rows.first + plain[i] * stride);
            expect_bytes(values + i * size, places[i], size);
        }
    }
}

static double larger(double best, double next) {
    return next > best || isnan(next) ? next : best;
}

/* `picks` are the bag's rows in the table, and `carry` is its part of the carry as it was. */
static void expect_bag(const matrix *table, mbd_combine combine, const mbd_lookup *lookup,
                       int64_t bag, const int *picks, const float *weights, const float *carry) {
    const double scale = lookup->scales ? lookup->scales[bag] : 1;
    const double divisor = lookup->divisors ? lookup->divisors[bag] : 1;
    double size = 1;
    for (int i = 0; i < lookup->sizes[bag]; i++)
        size += fabsf(weights[i]) * table->sizes[picks[i]];
    for (int64_t column = 0; column < lookup->columns; column++) {
        const double *values = table->values + lookup->first_column + column;
        double sum = 0;
        double most = carry ? carry[column] : -INFINITY;
        for (int i = 0; i < lookup->sizes[bag]; i++) {
            const double term = weights[i] * values[picks[i] * table->width];
            if (combine == MBD_COMBINE_SUM)
                sum += term;
            else
                most = larger(most, (float)term);
        }
        const int64_t at = bag * lookup->columns + column;
        if (combine == MBD_COMBINE_SUM)
            expect_close(at, lookup->out[at], ((carry ? carry[column] : 0) + scale * sum) / divisor,
                         2e-6 * size);
        else
            expect_close(at, lookup->out[at], most, 0);
    }
}

/* Now and then makes the weights all alike, or gives each row a scale. `given` are the lookup's
 * weights. Returns the ones that the rows must get in the end. */
static const float *vary_weights(const matrix *table, const int *picks, int64_t count, float *given,
                                 mbd_lookup *lookup) {
    const int64_t way = random_below(mbd_kernels_read_row_scales(table->format) ? 3 : 2);
    if (way == 1) {
        lookup->common_weight = random_below(4) ? 1 : random_float();
        for (int64_t i = 0; i < count; i++)
            given[i] = lookup->common_weight;
    }
    const int64_t stride = table->rows.stride;
    if (way != 2 || stride < (int64_t)sizeof(float))
        return given;
    uint8_t *scales = random_bytes(table->rows.count * stride);
    for (int64_t row = 0; row < table->rows.count; row++)
        mbd_store_f32(scales + row * stride, random_float());
    lookup->row_scale_at = (int64_t)((uintptr_t)scales - (uintptr_t)table->rows.first);
    float *scaled = room_for(MBD_F32, count);
    for (int64_t i = 0; i < count; i++)
        scaled[i] = given[i] * mbd_load_f32(scales + picks[i] * stride);
    return scaled;
}

static void check_lookup(const matrix *table, mbd_combine combine, int64_t first, int64_t columns) {
    static const int32_t likely_sizes[] = {0, 1, 2, 3, 5, 8, 9, LONGEST_BAG};
    const bool gathers = combine == MBD_COMBINE_NONE;
    const bool sums = combine == MBD_COMBINE_SUM;
    const int64_t bags = gathers ? 1 : 1 + random_below(MOST_BAGS);
    int32_t sizes[MOST_BAGS];
    float scales[MOST_BAGS];
    float divisors[MOST_BAGS];
    int64_t count = 0;
    for (int64_t bag = 0; bag < bags; count += sizes[bag++]) {
        /* A long row is rare, and so always gets a bag that is long enough for lockstep. */
        sizes[bag] = columns > 400 && bag == 0 ? 19 : likely_sizes[random_below(7 + (bag == 0))];
        scales[bag] = random_float();
        divisors[bag] = (float)(1 + random_below(9));
    }
    int picks[MOST_BAGS * LONGEST_BAG + MBD_LOOKAHEAD] = {0};
    const uint8_t **rows = guarded((count + MBD_LOOKAHEAD) * 8, true);
    for (int64_t i = 0; i < count + MBD_LOOKAHEAD; i++) {
        picks[i] = (int)random_below(table->rows.count);
        rows[i] = table->rows.first + picks[i] * table->rows.stride;
    }
    const float *carry = !gathers && random_below(2) ? random_floats(bags * columns) : NULL;
    float *out = room_for(MBD_F32, (gathers ? count : bags) * columns);
    const bool in_place = carry && random_below(2);
    if (in_place)
        memcpy(out, carry, (size_t)(bags * columns) * sizeof *out);
    float *given = gathers ? NULL : random_floats(count);
    mbd_lookup lookup = {.rows = rows,
                         .weights = given,
                         .sizes = sizes,
                         .bags = bags,
                         .width = table->width,
                         .first_column = first,
                         .columns = columns,
                         .carry = in_place ? out : carry,
                         .scales = sums && random_below(2) ? scales : NULL,
                         .divisors = sums && random_below(2) ? divisors : NULL,
                         .out = out};
    const float *weights = gathers ? NULL : vary_weights(table, picks, count, given, &lookup);
    mbd_current_kernels()->lookup[table->format].combine[combine](&lookup);
    for (int64_t i = 0; gathers && i < count * columns; i++)
        expect_close(i, out[i],
                     table->values[picks[i / columns] * table->width + first + i % columns], 0);
    for (int64_t bag = 0, row = 0; !gathers && bag < bags; row += sizes[bag++])
        expect_bag(table, combine, &lookup, bag, picks + row, weights + row,
                   carry ? carry + bag * columns : NULL);
}

/* Every code of one byte, and every high byte of a longer one: subnormals, infinities and NaNs. */
static void check_float_codes(mbd_format format) {
    enum { WIDTH = 1024 };
    begin_case("every kind of %s", mbd_format_name(format));
    const int64_t size = mbd_value_bytes(format);
    uint8_t *row = random_bytes(WIDTH * size);
    for (int64_t i = 0; i < WIDTH; i++) {
        if (i < 256)
            memset(row + i * size, 0, (size_t)size);
        row[(i + 1) * size - 1] = (uint8_t)i;
    }
    float *out = room_for(MBD_F32, WIDTH);
    mbd_decode_values(mbd_current_kernels(), format, row, WIDTH, out);
    for (int64_t i = 0; i < WIDTH; i++)
        expect_close(i, out[i], (float)reference_value(format, row, WIDTH, i), 0);
}

void check_lookups(void) {
    const mbd_isa_kernels *isa = mbd_current_kernels();
    for (mbd_format format = MBD_FORMAT_AUTO + 1; format < MBD_FORMAT_END; format++) {
        if (!IS_DUE(isa->lookup[format].combine[MBD_COMBINE_SUM]))
            continue;
        if (mbd_formats[format].kind == MBD_KIND_FLOAT)
            check_float_codes(format);
        for (int64_t width = 0; (width = next_width(format, width));) {
            if (!mbd_has_float_kernels(isa, format, width))
                continue;
            /* Threads take slices of columns, which begin on a block and hold a vector. */
            const int64_t step = mbd_max(MBD_GROUP, mbd_formats[format].width_step);
            const int64_t cut = random_below((width - isa->lanes) / step + 1) * step;
            begin_case("lookup of %s, width %" PRId64 ", cut at %" PRId64, mbd_format_name(format),
                       width, cut);
            const matrix table = random_matrix(format, TABLE_ROWS, width);
            for (mbd_combine combine = 0; combine <= MBD_COMBINE_MAX; combine++)
                check_lookup(&table, combine, 0, width);
            if (cut) {
                check_lookup(&table, (mbd_combine)random_below(3), 0, cut);
                check_lookup(&table, (mbd_combine)random_below(3), cut, width - cut);
            }
            /* A transposed product also cuts within the long blocks. */
            if (step > MBD_GROUP)
                check_lookup(&table, MBD_COMBINE_SUM, cut + 64, width - cut - 128);
        }
    }
}

static void check_wide_step(mbd_format format, mbd_wide_step step, int64_t width) {
    enum { MOST_ROWS = 9 };
    begin_case("step %d on %s, width %" PRId64, step, mbd_format_name(format), width);
    const int64_t size = mbd_value_bytes(format);
    const int64_t count = 1 + random_below(MOST_ROWS);
    const uint8_t *rows[MOST_ROWS + MBD_LOOKAHEAD];
    double weights[MOST_ROWS];
    uint8_t *data = random_bytes(count * width * size);
    for (int64_t i = 0; format == MBD_F64 && i < count * width; i++)
        mbd_store_f64(data + 8 * i, random_below(50) ? random_float() : NAN);
    for (int64_t r = 0; r < count + MBD_LOOKAHEAD; r++) {
        rows[r] = data + r % count * width * size;
        weights[r % count] = random_float();
    }
    void *totals = memset(room_for(MBD_U64, width), 0, (size_t)width * 8);
    int64_t *highs = memset(room_for(MBD_I64, width), 0, (size_t)width * 8);
    mbd_current_kernels()->wide(
        &(mbd_wide_lookup){format, step, rows, weights, count, width, totals, highs});
    const bool is_signed = format == MBD_I32 || format == MBD_I64;
    for (int64_t column = 0; column < width; column++) {
        __extension__ __int128 exact = 0, high = 0;
        double real = 0, magnitude = 0;
        for (int64_t r = 0; r < count; r++) {
            const uint8_t *at = rows[r] + column * size;
            __extension__ __int128 value = size == 8 ? mbd_load_u64(at) : mbd_load_u32(at);
            if (is_signed)
                value = size == 8 ? (int64_t)value : (int32_t)value;
            const double number = format == MBD_F64 ? mbd_load_f64(at) : (double)value;
            exact = step == MBD_WIDE_EXACT_SUM ? exact + value : value > exact ? value : exact;
            high += value >> 32;
            real = step == MBD_WIDE_SUM ? real + weights[r] * number : larger(real, number);
            magnitude += isnan(number) ? 0 : fabs(number);
        }
        if (format == MBD_F64 || step == MBD_WIDE_SUM)
            expect_close(column, ((double *)totals)[column], real, 1e-14 * magnitude);
        else
            EXPECT(((uint64_t *)totals)[column] == (uint64_t)exact);
        EXPECT(highs[column] == (step == MBD_WIDE_EXACT_SUM && size == 8 ? high : 0));
    }
}

void check_wide_lookups(void) {
    if (!IS_DUE(mbd_current_kernels()->wide))
        return;
    for (mbd_format format = MBD_FORMAT_AUTO + 1; format < MBD_FORMAT_END; format++)
        for (mbd_wide_step step = 0; mbd_is_wide(format) && step <= MBD_WIDE_MAX; step++)
            for (int64_t width = 1; width < 140; width += width < 18 ? 1 : 23)
                if (format != MBD_F64 || step != MBD_WIDE_EXACT_SUM)
                    check_wide_step(format, step, width);
}

void check_gates(void) {
    const mbd_isa_kernels *isa = mbd_current_kernels();
    if (!IS_DUE(isa->gates))
        return;
    for (int64_t width = isa->lanes; width <= 5 * isa->lanes + 32; width++) {
        const int64_t positions = 1 + random_below(MBD_GATES);
        begin_case("%" PRId64 " gates of width %" PRId64, positions, width);
        /* Beyond +-100 the exponential leaves f32. */
        static const float biases[] = {0.125F, -3, 20, -200, 200, NAN};
        const int64_t stride = random_below(2) * width;
        const mbd_gates gates = {.hidden = random_floats(positions * width),
                                 .gate = random_floats((positions - 1) * stride + width),
                                 .gate_stride = stride,
                                 .width = width,
                                 .positions = positions,
                                 .bias = biases[random_below(LENGTH(biases))],
                                 .heads = 8};
        float *out = room_for(MBD_F32, MBD_GATES);
        isa->gates(&gates, out);
        for (int64_t p = 0; p < positions; p++) {
            double sum = gates.bias;
            for (int64_t i = 0; i < width; i++)
                sum += (double)gates.hidden[p * width + i] * gates.gate[p * stride + i];
            const double wanted = 1 / (1 + exp(-sum)) / gates.heads;
            expect_close(p, out[p], wanted, 1e-5 * wanted + 1e-37);
        }
    }
}
