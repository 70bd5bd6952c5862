/* Saves a small table, opens it in place, pools some of its rows and multiplies it by a vector.
 *
 *     cc lookup.c $(pkg-config --cflags --libs membound) -o lookup
 *     ./lookup table.safetensors
 */
#include <membound/membound.h>
#include <stdio.h>
#include <stdlib.h>

enum { ROWS = 4, WIDTH = 64 };

static mbd_error error;

static void check(mbd_status status) {
    if (status != MBD_OK) {
        (void)fprintf(stderr, "%s\n", error.message);
        exit(1);
    }
}

/* Every value in row r is r. */
static void save_table(const char *path) {
    static float values[ROWS][WIDTH];
    for (int row = 0; row < ROWS; row++)
        for (int column = 0; column < WIDTH; column++)
            values[row][column] = (float)row;
    const mbd_array array = mbd_matrix(values, MBD_F32, ROWS, WIDTH);
    mbd_table *table = NULL;
    check(mbd_table_wrap(&array, NULL, &table, &error));

    mbd_save_options options = MBD_SAVE_OPTIONS_INIT;
    options.format = MBD_Q4_0;
    check(mbd_table_save(table, path, &options, &error));
    mbd_table_close(table);
}

int main(int argc, char **argv) {
    if (argc != 2) {
        (void)fprintf(stderr, "usage: %s NEW_FILE.safetensors\n", argv[0]);
        return 2;
    }
    save_table(argv[1]);
    mbd_table *table = NULL;
    check(mbd_table_open(argv[1], NULL, &table, &error));

    /* Two bags: rows 1 and 2, then row 3. */
    const int64_t ids[] = {1, 2, 3};
    const int64_t offsets[] = {0, 2};
    mbd_bag_options bag = MBD_BAG_OPTIONS_INIT;
    bag.mode = MBD_BAG_MEAN;
    bag.offsets = mbd_ids64(offsets, 2);
    float means[2][WIDTH];
    check(mbd_bag(table, mbd_ids64(ids, 3), &bag, means, &error));
    printf("bag means: %g and %g\n", means[0][0], means[1][0]);

    /* GEMV works on the file's bytes too; a packed copy is faster. */
    mbd_table *packed = NULL;
    check(mbd_table_pack(table, MBD_FOR_GEMV, &packed, &error));
    float x[WIDTH];
    for (int column = 0; column < WIDTH; column++)
        x[column] = 1;
    float y[ROWS];
    check(mbd_gemv(packed, mbd_vectors_f32(x, 1, WIDTH), NULL, y, &error));
    printf("product: %g %g %g %g\n", y[0], y[1], y[2], y[3]);

    const int32_t bad_ids[] = {0, 4};
    if (mbd_gather(table, mbd_ids32(bad_ids, 2), NULL, means, &error) == MBD_ERROR_INDEX)
        printf("refused: %s\n", error.message);

    mbd_table_close(packed);
    mbd_table_close(table);
    return 0;
}
