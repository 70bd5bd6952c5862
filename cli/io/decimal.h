/* Writing numbers as text. */
#ifndef CLI_DECIMAL_H
#define CLI_DECIMAL_H

#include <stdint.h>

enum { DECIMAL_ROOM = 48 };

/* Each writes its characters, with no NUL, and returns their end. It needs DECIMAL_ROOM bytes. A
 * float gets the fewest digits that read back to the same value, and of those the nearest. */
char *decimal_f32(char *out, float value);
char *decimal_f64(char *out, double value);
char *decimal_i64(char *out, int64_t value);
char *decimal_u64(char *out, uint64_t value);

#endif
