/* Standing in for another program: signals go on to it, and its exit status comes back. */
#ifndef CLI_RELAY_H
#define CLI_RELAY_H

#include <stdbool.h>

/* Before the program starts. It inherits the dispositions that this process was given. */
void relay_prepare(void);

/* Once it runs. With 0, for a program that is not ours, a signal only sets relay_interrupted. */
void relay_begin(int process);

bool relay_interrupted(void);

/* Ends as the program did. `status` is waitpid's. */
_Noreturn void relay_exit(int status);

/* Makes a signal do nothing here, without a program that is started later ignoring it too. */
void signal_disarm(int number);

#endif
