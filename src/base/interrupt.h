/* Interrupting a wait that lies deep in the library, such as a shared store's wait for its engine.
 *
 * Whoever starts a job gives the thread an interrupter, and whatever waits long on that thread asks
 * it. A thread that waits for a helper thread passes the interruption on. */
#pragma once

#include "base/clock.h"
#include "base/task.h"

#include <pthread.h>

/* An interrupted thread still gets this long for a request or a lock, which may be for clean-up. */
#define INTERRUPT_GRACE_NS (400 * NS_PER_MS)

/* Sets this thread's interrupter, and returns the one before, to be put back. Once it has said
 * yes, it must go on saying so until the job has ended. */
interrupter interrupt_watch(interrupter stop);

/* For the threads that have none. Call it before they start. */
void interrupt_watch_all(interrupter stop);

/* An interrupter that says what the flag holds. */
interrupter interrupter_of_flag(atomic_bool *flag);

bool interrupt_is_asked(void);

/* An interrupter that asks that of whichever thread calls it. */
interrupter interrupter_of_thread(void);

/* One pause of a wait. Gives TW_CANCELLED in its place if the thread is interrupted. */
tw_status interrupt_pause(int64_t pause_ns, tw_error *error);

/* Waits for a thread, and sets its flag if this one is interrupted meanwhile. */
void interrupt_join(pthread_t thread, atomic_bool *flag);
