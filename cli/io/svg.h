/* What the command's pictures share. Text must be printable already. */
#ifndef CLI_SVG_H
#define CLI_SVG_H

#include <stdbool.h>
#include <stdio.h>

/* The ending keeps a mistyped line from replacing a model or a source. `path` may be NULL. */
bool svg_check_name(const char *command, const char *option, const char *path);

void svg_escaped(FILE *out, const char *text);

/* A text element. `style` holds its other attributes. */
void svg_text(FILE *out, double x, double y, const char *style, const char *text);

#endif
