/* Writing a small file of text, such as statistics or a plot, whole or not at all. */
#ifndef CLI_TEXT_FILE_H
#define CLI_TEXT_FILE_H

#include <stdbool.h>
#include <stdio.h>

/* Leaves a failed write in the stream's error flag, and reports any other failure. */
typedef bool text_writer(FILE *out, const void *subject);

bool text_file_write(const char *path, text_writer *write_text, const void *subject);

/* Writes a whole text in that way, or prints it if `path` is NULL. */
bool text_deliver(const char *path, const char *text);

#endif
