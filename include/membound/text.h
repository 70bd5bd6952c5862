/* Text that is printed to a stream, and arrives whole or not at all. */
#ifndef MEMBOUND_TEXT_H
#define MEMBOUND_TEXT_H

#include <membound/status.h>

#include <stdio.h>

MBD_BEGIN_DECLS

/* It need not check its writes, and must not close `out`, which has no descriptor. */
typedef mbd_status mbd_printer(FILE *out, void *context, mbd_error *error);

/* Gives the text with a zero after it, for the caller to free. `length` may be NULL. This is in
 * place of open_memstream, which drops what it has no memory for and reports nothing. */
MBD_API mbd_status mbd_text_make(mbd_printer *print, void *context, char **text, size_t *length,
                                 mbd_error *error);

/* Writes a file as mbd_table_save does: a failure leaves no half file and spoils no old one. */
MBD_API mbd_status mbd_text_save(mbd_printer *print, void *context, const char *path,
                                 mbd_error *error);

MBD_END_DECLS
#endif
