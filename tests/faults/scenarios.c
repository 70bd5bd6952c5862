/* `scenarios NAME` runs one scenario, and `scenarios` lists them. */
#include "scenarios.h"

#include <stdio.h>
#include <string.h>

mbd_error error;

bool failed(mbd_status status) {
    if (status != MBD_OK)
        (void)fprintf(stderr, "membound: %s\n",
                      error.status == status ? error.message : "the error was not filled in");
    error.status = MBD_OK;
    return status != MBD_OK;
}

void show(const void *result, size_t bytes) {
    printf("%08x\n", digest(result, bytes));
}

int main(int argc, char **argv) {
    ONCE(mbd_guard_mapped_files(&error));
    const scenario *const lists[] = {table_scenarios, other_scenarios};
    for (size_t i = 0; i < LENGTH(lists); i++) {
        for (const scenario *each = lists[i]; each->name; each++) {
            if (argc < 2)
                puts(each->name);
            else if (strcmp(argv[1], each->name) == 0)
                return each->run();
        }
    }
    return argc < 2 ? DONE : 2;
}
