/* A library that is preloaded into a program, to spoil one of the calls that membound makes and to
 * list what is left at the end. docs/faults.md explains its use. */
#ifndef TESTS_FAULTS_INJECT_H
#define TESTS_FAULTS_INJECT_H

#include <stdbool.h>
#include <stddef.h>

#define EXPORTED __attribute__((visibility("default")))

/* `plan` is "ACTION CALL NUMBER", such as "fail malloc 12", or "survey". Python calls these two
 * itself, and server.c does for the other programs. */
EXPORTED void inject_begin(const char *plan, const char *log, const char *victim);
EXPORTED void inject_end(void);

/* What a call needs. The actions that may be tried on it follow from this. */
typedef enum resource { MEMORY, THREADS, DESCRIPTORS, INPUT, OUTPUT } resource;

typedef enum outcome { PROCEED, FAIL, CUT_SHORT } outcome;

/* Counts a call that came from `site`, and says what becomes of it. With FAIL, errno is set. */
outcome inject_decide(const char *call, resource needs, const void *site);
bool inject_is_on(void);
__attribute__((format(printf, 1, 2))) void inject_log(const char *format, ...);

/* callers.c */

/* The innermost place in membound that led to the call from `caller`. NULL if there is none, or if
 * the call is another library's own business. */
const void *our_site(const void *caller);
void count_program_as_ours(void);

/* Each writes "FILE+OFFSET" words: for one place, or for our places on this thread's stack. */
void describe_site(char *text, size_t capacity, const void *site);
void describe_stack(char *text, size_t capacity);

/* ledger.c */

void ledger_open(void);
void ledger_add_block(const void *block, const void *site);
const void *ledger_remove_block(const void *block); /* gives its site, or NULL */
void ledger_add_mapping(const void *start, size_t bytes, const void *site);
void ledger_remove_mapping(const void *start, size_t bytes);
void ledger_log_what_is_left(void);

#endif
