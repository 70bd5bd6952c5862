/* What the command tier shows. The program owns the standard streams, so it draws on a terminal
 * only when the program is elsewhere, and otherwise prints whole lines, and few. */
#ifndef CLI_TIER_DISPLAY_H
#define CLI_TIER_DISPLAY_H

#include "job.h"

/* Start with `work` set, `log` at -1, and the rest zero. */
typedef struct tier_display {
    const job *work;
    const mbd_tierer *tierer;
    int log; /* --status */
    bool is_drawn;
    mbd_tierer_status said; /* in the last line on the terminal */
    uint64_t rounds_down;
    bool has_explained[MBD_STANCE_END];
    char hindrances[8][256]; /* that have been reported */
} tier_display;

/* Before the program starts: opens --status, and checks --stats. */
bool tier_display_open(tier_display *display);

void tier_display_round(tier_display *display);

/* Prints the summary or the advice, and writes --stats. */
bool tier_display_finish(tier_display *display);

/* Ends the line that is being drawn, and closes --status. */
void tier_display_close(tier_display *display);

#endif
