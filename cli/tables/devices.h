/* --device, the options that go with it, and what `info` and --stats say about devices. */
#ifndef CLI_DEVICES_H
#define CLI_DEVICES_H

#include "io/json.h"
#include "job.h"

/* Moves the job's layer, or else its table, to --device, if that was given. */
bool devices_move(job *work);

/* The table's device with its statistics. */
json_t *json_of_table_device(const mbd_table *table);

/* An object for each device, and for each kind that has none one with the reason. */
json_t *json_of_devices(void);

#endif
