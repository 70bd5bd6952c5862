#include "svg.h"

#include "report.h"

#include <string.h>
#include <strings.h>

bool svg_check_name(const char *command, const char *option, const char *path) {
    const char *ending = path ? strrchr(path, '.') : ".svg";
    return (ending && strcasecmp(ending, ".svg") == 0) ||
           FAIL_USAGE(command, "%s writes SVG, so its name must end in .svg, not '%s'", option,
                      path);
}

/* XML also forbids the characters U+FFFE and U+FFFF. */
void svg_escaped(FILE *out, const char *text) {
    for (; *text; text++) {
        if (strncmp(text, "\xef\xbf\xbe", 3) == 0 || strncmp(text, "\xef\xbf\xbf", 3) == 0) {
            fputs("&#xfffd;", out);
            text += 2;
        } else if (strchr("<>&", *text)) {
            fprintf(out, "&#%d;", *text);
        } else {
            fputc(*text, out);
        }
    }
}

void svg_text(FILE *out, double x, double y, const char *style, const char *text) {
    fprintf(out, "<text x=\"%.1f\" y=\"%.1f\" %s>", x, y, style);
    svg_escaped(out, text);
    fputs("</text>\n", out);
}
