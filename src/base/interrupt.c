#include "base/interrupt.h"

#include "base/clock.h"

#include <errno.h>

#define POLL_NS (50 * NS_PER_MS)

static _Thread_local interrupter of_thread;
static interrupter of_process;

interrupter interrupt_watch(interrupter stop)
{
    interrupter before = of_thread;
    of_thread = stop;
    return before;
}

void interrupt_watch_all(interrupter stop)
{
    of_process = stop;
}

static bool is_set(void *flag)
{
    return *(atomic_bool *)flag;
}

interrupter interrupter_of_flag(atomic_bool *flag)
{
    return (interrupter){is_set, (void *)flag};
}

bool interrupt_is_asked(void)
{
    return interrupter_check(of_thread.asked ? of_thread : of_process, NULL) != TW_OK;
}

tw_status interrupt_pause(int64_t pause_ns, tw_error *error)
{
    if (interrupt_is_asked()) {
        return fail_cancelled(error);
    }
    sleep_ns(pause_ns);
    return TW_OK;
}

void interrupt_join(pthread_t thread, atomic_bool *flag)
{
    for (;;) {
        struct timespec until = timespec_of(clock_ns(CLOCK_REALTIME) + POLL_NS);
        if (pthread_timedjoin_np(thread, NULL, &until) != ETIMEDOUT) {
            return;
        }
        if (!*flag && interrupt_is_asked()) {
            *flag = true;
        }
    }
}

static bool is_thread_asked(void *unused)
{
    return interrupt_is_asked();
}

interrupter interrupter_of_thread(void)
{
    return (interrupter){is_thread_asked};
}
