#include "table/scan.h"

#include "table/disk.h"
#include "table/reader.h"

/* Copying this much takes several times as long as the call does. */
enum { BYTES_A_READ = 16 << 10 };

static void read_spaced_rows(mbd_extent row, int64_t stride, int64_t count) {
    uint8_t spaced[BYTES_A_READ];
    const int64_t most = BYTES_A_READ / stride;
    for (int64_t first = 0; first < count; first += most) {
        const int64_t rows = mbd_min(most, count - first);
        mbd_disk_file_read_or_defer(row.file, row.offset + first * stride,
                                    (rows - 1) * stride + row.length, spaced);
        for (int64_t i = 0; i < rows; i++)
            memcpy(row.out + (first + i) * row.length, spaced + i * stride, (size_t)row.length);
    }
}

void mbd_disk_rows(const mbd_table *table, const mbd_piece *piece, int64_t first, int64_t count,
                   uint8_t *out) {
    const mbd_extent row = mbd_row_extent(table, piece, first, out);
    const int64_t stride = piece->rows.stride;
    if (stride == row.length)
        mbd_disk_file_read_or_defer(row.file, row.offset, count * row.length, out);
    else if (stride > row.length && 2 * stride <= BYTES_A_READ)
        read_spaced_rows(row, stride, count);
    else
        for (int64_t i = 0; i < count; i++)
            mbd_disk_file_read_or_defer(row.file, row.offset + i * stride, row.length,
                                        out + i * row.length);
    mbd_disk_settle(piece, out, count * row.length);
}

struct mbd_scan {
    const mbd_table *table;
    int64_t first;
    int64_t count;
    _Alignas(64) uint8_t rows[];
};

static int64_t rows_a_read(const mbd_table *table) {
    return mbd_max(BYTES_A_READ / mbd_max(table->info.row_bytes, 1), 1);
}

int64_t mbd_scan_bytes(const mbd_table *table) {
    if (table->rows_contiguous)
        return 0;
    return (int64_t)sizeof(mbd_scan) + rows_a_read(table) * table->info.row_bytes;
}

mbd_scan *mbd_scan_start(const mbd_table *table, void *memory) {
    mbd_scan *scan = memory;
    *scan = (mbd_scan){.table = table};
    return scan;
}

const uint8_t *mbd_scan_row(mbd_scan *scan, int64_t row) {
    const mbd_table *table = scan->table;
    if (row < scan->first || row >= scan->first + scan->count) {
        scan->first = row;
        scan->count = mbd_min(rows_a_read(table), table->info.rows - row);
        mbd_copy_rows(table, row, scan->count, scan->rows);
    }
    return scan->rows + (row - scan->first) * table->info.row_bytes;
}
