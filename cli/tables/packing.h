/* --pack lookup, for the commands that look rows up. */
#ifndef CLI_PACKING_H
#define CLI_PACKING_H

#include "io/json.h"
#include "job.h"

typedef struct packing_request {
    mbd_pack_options options;
    mbd_lookups lookups;
} packing_request;

/* Sets `*options` to a pointer into the request, or to NULL if the table is not to be packed. */
bool packing_read(job *work, packing_request *request, const mbd_pack_options **options);

/* Reports how packing went, once the job has the table that it gave. */
bool packing_succeeded(job *work, mbd_status status);

/* Replaces the job's table with its packed copy, if one was asked for. */
bool packing_apply(job *work);

json_t *json_of_packing(const mbd_table *table);

#endif
