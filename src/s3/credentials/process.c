/* `credential_process`. Its arguments and both its outputs may hold secrets, so none is shown. */
#include "s3/credentials/provider.h"

#include "base/clock.h"
#include "base/io.h"

#include <errno.h>
#include <signal.h>
#include <spawn.h>
#include <sys/wait.h>
#include <unistd.h>

#define TIMEOUT_S 60
#define POLL_MS 20
#define OUTPUT_MAX_BYTES MIB

static int start(const char *command, int output_fd, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output_fd, STDOUT_FILENO);
    posix_spawn_file_actions_addopen(&actions, STDIN_FILENO, "/dev/null", O_RDONLY, 0);
    posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    /* The user wrote the whole line as a command. AWS's SDK for Go runs it this way too. */
    char *words[] = {"sh", "-c", (char *)command, NULL};
    int code = posix_spawn(child, "/bin/sh", &actions, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

/* It waits for the exit, since an agent that the command started may keep the pipe open. */
static tw_status collect(const provider *p, pid_t child, int fd, buffer *output, int *outcome,
                         tw_error *error)
{
    int64_t deadline_ns = monotonic_ns() + TIMEOUT_S * NS_PER_S;
    for (bool ended = false; !ended;) {
        TRY(interrupter_check(p->stop, error));
        if (monotonic_ns() > deadline_ns) {
            return fail(error, TW_DENIED, "its credential_process took over %d s", TIMEOUT_S);
        }
        sleep_ns(POLL_MS * NS_PER_MS);
        ended = waitpid(child, outcome, WNOHANG) != 0;
        char data[4096];
        for (ssize_t got = 0;
             output->size < OUTPUT_MAX_BYTES && (got = read(fd, data, sizeof data)) > 0;) {
            buffer_append(output, data, (size_t)got);
        }
    }
    return TW_OK;
}

tw_status provide_from_process(const provider *p, const char *command, tw_error *error)
{
    int fds[2] = {-1, -1};
    pid_t child = 0;
    int outcome = 0;
    buffer output = {0};
    int code = pipe2(fds, O_CLOEXEC) || fcntl(fds[0], F_SETFL, O_NONBLOCK)
                   ? errno
                   : start(command, fds[1], &child);
    io_close(&fds[1]);
    tw_status status = code ? fail_errno(error, code, "cannot start its credential_process")
                            : collect(p, child, fds[0], &output, &outcome, error);
    io_close(&fds[0]);
    if (status != TW_OK && child > 0) {
        kill(-child, SIGKILL);
        waitpid(child, NULL, 0);
    }
    if (status == TW_OK && outcome != 0) {
        status =
            fail(error, TW_DENIED, "its credential_process ended with status %d; run it to see why",
                 WIFEXITED(outcome) ? WEXITSTATUS(outcome) : 128 + WTERMSIG(outcome));
    } else if (status == TW_OK &&
               (status = credentials_from_json(p->found, buffer_slice(&output), error)) != TW_OK) {
        error_prefix(error, "its credential_process");
    }
    buffer_free(&output);
    return status;
}
