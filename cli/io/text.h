/* Numbers as people type them and as programs print them. docs/command.md has the rules. */
#ifndef CLI_TEXT_H
#define CLI_TEXT_H

#include "input.h"
#include "number.h"

/* Fills in `numbers`, whose name and format are set. `limit` is as in input_read. */
bool text_read(input *numbers, const char *text, int64_t limit);

#endif
