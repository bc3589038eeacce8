#include "cli/progress.h"

#include "base/clock.h"
#include "base/interrupt.h"
#include "base/threads.h"
#include "cli/output.h"

#include <inttypes.h>
#include <semaphore.h>
#include <signal.h>
#include <unistd.h>

#define TERMINAL_INTERVAL_NS (200 * NS_PER_MS)
#define LOG_INTERVAL_NS (5 * NS_PER_S)

static task the_task = {.report = cli_say};
static volatile sig_atomic_t stopped_by;

static struct {
    const char *verb;
    int64_t start_ns;
    bool shown;
    pthread_t thread;
    sem_t finished;
} progress;

static void on_signal(int number)
{
    stopped_by = number;
    the_task.cancelled = true;
}

static double seconds_passed(void)
{
    return (double)(monotonic_ns() - progress.start_ns) / NS_PER_S;
}

static void show_line(bool terminal)
{
    char size[SIZE_TEXT_BYTES];
    char rate[SIZE_TEXT_BYTES];
    char unchanged[48] = "";
    uint64_t bytes = the_task.bytes;
    if (the_task.unchanged > 0) {
        snprintf(unchanged, sizeof unchanged, ", %" PRIu64 " unchanged",
                 (uint64_t)the_task.unchanged);
    }
    fprintf(stderr, "%s%" PRIu64 " %s%s, %s, %s/s%s", terminal ? "\r" : "",
            (uint64_t)the_task.objects, progress.verb, unchanged, cli_size(bytes, size),
            cli_size((uint64_t)((double)bytes / seconds_passed()), rate),
            terminal ? "\033[K" : "\n");
}

static void *show_progress(void *unused)
{
    bool terminal = isatty(STDERR_FILENO);
    for (;;) {
        struct timespec next =
            timespec_of(monotonic_ns() + (terminal ? TERMINAL_INTERVAL_NS : LOG_INTERVAL_NS));
        if (sem_clockwait(&progress.finished, CLOCK_MONOTONIC, &next) == 0) {
            fputs(terminal ? "\r\033[K" : "", stderr);
            return NULL;
        }
        show_line(terminal);
    }
}

task *progress_start(const char *verb)
{
    struct sigaction action = {.sa_handler = on_signal, .sa_flags = (int)SA_RESETHAND};
    interrupt_watch_all(interrupter_of_flag(&the_task.cancelled));
    sigaction(SIGINT, &action, NULL);
    sigaction(SIGTERM, &action, NULL);
    progress.verb = verb;
    progress.start_ns = monotonic_ns();
    progress.shown = verb && sem_init(&progress.finished, 0, 0) == 0 &&
                     thread_start(&progress.thread, show_progress, NULL, NULL) == TW_OK;
    return &the_task;
}

double progress_stop(void)
{
    if (progress.shown) {
        sem_post(&progress.finished);
        pthread_join(progress.thread, NULL);
    }
    return seconds_passed();
}

void progress_die(void)
{
    fflush(stdout);
    raise(stopped_by);
}
