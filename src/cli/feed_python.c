#include "cli/feed_python.h"

#include "base/io.h"
#include "base/text.h"

#include <dlfcn.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* The one that started this program, else the one that it is installed beside, else the usual. */
void find_python(char path[PATH_MAX])
{
    const char *own = program_invocation_name;
    const char *given = text_variable("TENSORWELL_PYTHON");
    snprintf(path, PATH_MAX, "%.*spython3", (int)(basename(own) - own), own);
    if (given || access(path, X_OK) != 0) {
        snprintf(path, PATH_MAX, "%s", given ? given : "python3");
    }
}

static int start(char *python, char *request, int output, bool quiet, pid_t *child)
{
    posix_spawn_file_actions_t actions;
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, output, STDOUT_FILENO);
    if (quiet) {
        posix_spawn_file_actions_addopen(&actions, STDERR_FILENO, "/dev/null", O_WRONLY, 0);
    }
    char *words[] = {python, "-m", "tensorwell._feed", request, NULL};
    int code = posix_spawnp(child, python, &actions, NULL, words, environ);
    posix_spawn_file_actions_destroy(&actions);
    return code;
}

static json_t *run(char *python, char *request, bool quiet)
{
    int ends[2];
    pid_t child = 0;
    if (pipe2(ends, O_CLOEXEC) != 0) {
        return NULL;
    }
    int code = start(python, request, ends[1], quiet, &child);
    io_close(&ends[1]);
    buffer printed = {0};
    for (ssize_t size = 1; code == 0 && (size > 0 || (size < 0 && errno == EINTR));) {
        char text[PIPE_BUF];
        size = read(ends[0], text, sizeof text);
        buffer_append(&printed, text, (size_t)MAX(size, 0));
    }
    io_close(&ends[0]);
    if (code == 0) {
        TEMP_FAILURE_RETRY(waitpid(child, NULL, 0));
    }
    json_t *answer = json_loads(buffer_text(&printed), 0, NULL);
    buffer_free(&printed);
    return answer;
}

void load_pips_nvjpeg(void)
{
    char python[PATH_MAX];
    find_python(python);
    json_t *paths = run(python, "nvjpeg", true);
    for (size_t i = 0; i < json_array_size(paths); i++) {
        dlopen(json_string_value(json_array_get(paths, i)), RTLD_NOW);
    }
    json_decref(paths);
}

tw_status feed_in_python(json_t *request, json_t **answer, tw_error *error)
{
    char python[PATH_MAX];
    find_python(python);
    char *text = json_dumps(request, 0);
    json_decref(request);
    *answer = text ? run(python, text, false) : NULL;
    free(text);
    if (!*answer) {
        return fail(error, TW_UNSUPPORTED,
                    "Parquet and Arrow need the Python package, and %s cannot run it; run `pip "
                    "install tensorwell[parquet]`, or set TENSORWELL_PYTHON",
                    python);
    }
    const char *failure = json_string_value(json_object_get(*answer, "error"));
    tw_status status = json_is_true(json_object_get(*answer, "invalid")) ? TW_INVALID : TW_IO;
    return failure ? fail(error, status, "%s", failure) : TW_OK;
}
