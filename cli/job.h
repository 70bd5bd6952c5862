/* One run of a command. The job owns everything that the run acquires, so a command can return at
 * any point. */
#ifndef CLI_JOB_H
#define CLI_JOB_H

#include "arguments.h"
#include "io/input.h"
#include "report.h"

#include <membound/membound.h>

typedef struct job {
    const command_spec *command;
    const option_value *given; /* by option_id */
    mbd_file *file;
    mbd_engram *engram; /* if there is one, it owns the table */
    mbd_table *table;
    const mbd_table_info *info;
    mbd_trace *trace;
    input inputs[OPTION_COUNT];
    void *result;
    mbd_error error;

    /* For --stats. `seconds` covers the operation alone. */
    double created;
    double started;
    double seconds;
    int64_t table_bytes;
    int64_t output_bytes;
} job;

void job_close(job *work);

/* Refuses an output that is an input or another output, or that cannot be written. */
bool job_check_outputs(const job *work);

/* Opens FILE, and checks the outputs. */
bool job_open_file(job *work);

/* Opens the table that the options name, and FILE first if need be, and puts it on --device. */
bool job_open_table(job *work);

/* Whether any option was given that applies to one tensor. */
bool job_names_table(const job *work);

/* Reads an option's numbers as input_read does; NULL on failure. */
input *job_read(job *work, option_id id, mbd_format format, int64_t limit);

/* Makes room at work->result. */
bool job_allocate(job *work, mbd_result rows);

/* These two go around a call of the library's operation, and time it. job_end takes the call's
 * status, and also fails if the table's files were cut short meanwhile. */
void job_begin(job *work);
bool job_end(job *work, mbd_status status);

/* Saves a table as --output. A signal meanwhile ends the process, but leaves no partial file. */
mbd_status job_save(job *work, const mbd_table *table, const mbd_save_options *options);

/* Prints work->result, or saves it with the shape `outer` followed by `inner`. */
bool job_deliver(job *work, mbd_result rows, axes outer, axes inner);

/* A result that is never held whole. */
typedef struct result_parts {
    mbd_result all;
    axes outer;
    axes inner;
    /* Puts `count` rows, from `first` on, at work->result. */
    bool (*make)(job *work, const void *context, int64_t first, int64_t count);
    const void *context;
} result_parts;

/* The most rows in a part. */
int64_t job_part_rows(mbd_result rows);

bool job_deliver_parts(job *work, const result_parts *parts);

#endif
