/* How a long operation reports as it goes, and how it is stopped. */
#pragma once

#include "base/error.h"

#include <stdatomic.h>

/* Zero is a task that nobody watches. Any thread may read the counters or set `cancelled`. */
typedef struct task {
    atomic_bool cancelled;
    _Atomic uint64_t objects;   /* done */
    _Atomic uint64_t bytes;     /* in those */
    _Atomic uint64_t unchanged; /* needed no work */
    _Atomic uint64_t problems;  /* could not be done, while the others went on */

    /* Hears of each problem and each note, on any thread. */
    void (*report)(const char *message);
} task;

/* What a long wait asks now and then. Zero never interrupts. */
typedef struct interrupter {
    bool (*asked)(void *context);
    void *context;
} interrupter;

static inline tw_status interrupter_check(interrupter stop, tw_error *error)
{
    return stop.asked && stop.asked(stop.context) ? fail_cancelled(error) : TW_OK;
}

/* It fits callbacks that take a context. */
static inline bool task_is_cancelled(void *t)
{
    return ((task *)t)->cancelled;
}

static inline tw_status task_check(const task *t, tw_error *error)
{
    return t && t->cancelled ? fail_cancelled(error) : TW_OK;
}

static inline void task_note(const task *t, const tw_error *note)
{
    if (t && t->report) {
        t->report(note->message);
    }
}

static inline void task_problem(task *t, const tw_error *problem)
{
    t->problems++;
    task_note(t, problem);
}
