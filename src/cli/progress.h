/* The progress line, and Ctrl-C. */
#pragma once

#include "base/task.h"

/* Starts the program's one task, which Ctrl-C cancels; a second Ctrl-C kills. Its progress goes to
 * standard error, with `verb` for what is done to the objects; NULL for no progress. */
task *progress_start(const char *verb);

/* Ends the progress, and returns the seconds that have passed. */
double progress_stop(void);

/* Ends the program as the signal that cancelled the task would have. */
void progress_die(void);
