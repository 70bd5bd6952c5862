/* Uses an installed membound: opens a 4 x 2 table, and prints a bag and a product. */
#include <membound/membound.h>

#include <stdio.h>

int main(int argc, char **argv) {
    if (argc != 2)
        return 2;
    const int64_t ids[] = {0, 1};
    const float x[] = {1, 10};
    float bag[2];
    float product[4];
    mbd_table *table = NULL;
    mbd_error error;
    const bool failed = mbd_table_open(argv[1], NULL, &table, &error) ||
                        mbd_bag(table, mbd_ids64(ids, 2), NULL, bag, &error) ||
                        mbd_gemv(table, mbd_vectors_f32(x, 1, 2), NULL, product, &error);
    if (failed)
        fprintf(stderr, "%s\n", error.message);
    else
        printf("%g %g %g %g %g %g\n", bag[0], bag[1], product[0], product[1], product[2],
               product[3]);
    mbd_table_close(table);
    return failed;
}
