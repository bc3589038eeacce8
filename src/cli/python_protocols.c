/* The helper is one Python process, which ends when this one closes its socket. Each request is a
 * message on that socket, and comes with a connection of its own for the answer. So any thread may
 * ask, and may give up by closing its connection.
 *
 * A request is the operation, the URL, the ETag and three numbers, each with a NUL. An answer is a
 * header, and then what tensorwell/_protocols.py gives. */
#include "cli/python_protocols.h"

#include "base/io.h"
#include "base/text.h"
#include "cli/feed_python.h"

#include <inttypes.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <spawn.h>
#include <sys/socket.h>
#include <unistd.h>

#define POLL_MS 20

typedef struct answer_header {
    uint64_t status;
    uint64_t size;
} answer_header;

static pthread_once_t start_once = PTHREAD_ONCE_INIT;
static char python[PATH_MAX];
static int helper_fd = -1;

/* It has a process group of its own, so that Ctrl-C reaches only the command. */
static void start_helper(void)
{
    int ends[2];
    find_python(python);
    if (socketpair(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0, ends) != 0) {
        return;
    }
    posix_spawn_file_actions_t actions;
    posix_spawnattr_t attributes;
    sigset_t none;
    sigemptyset(&none);
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, ends[1], STDIN_FILENO);
    posix_spawn_file_actions_adddup2(&actions, STDERR_FILENO, STDOUT_FILENO);
    posix_spawnattr_init(&attributes);
    posix_spawnattr_setsigmask(&attributes, &none);
    posix_spawnattr_setflags(&attributes, POSIX_SPAWN_SETSIGMASK | POSIX_SPAWN_SETPGROUP);
    char *words[] = {python, "-m", "tensorwell._protocol_helper", NULL};
    posix_spawnp(&(pid_t){0}, python, &actions, &attributes, words, environ);
    posix_spawnattr_destroy(&attributes);
    posix_spawn_file_actions_destroy(&actions);
    io_close(&ends[1]);
    helper_fd = ends[0];
}

static tw_status fail_helper(tw_error *error)
{
    return fail(error, TW_INVALID,
                "expected a path, or a tw://, s3://, hf:// or https:// address; other protocols "
                "need the Python package, and %s cannot run it; run `pip install "
                "tensorwell[fsspec]`, or set TENSORWELL_PYTHON",
                python);
}

static bool send_request(const buffer *request, int fd)
{
    union {
        struct cmsghdr header;
        char bytes[CMSG_SPACE(sizeof fd)];
    } control = {
        {.cmsg_len = CMSG_LEN(sizeof fd), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS}};
    memcpy(CMSG_DATA(&control.header), &fd, sizeof fd);
    struct msghdr message = {.msg_iov = &(struct iovec){request->data, request->size},
                             .msg_iovlen = 1,
                             .msg_control = &control,
                             .msg_controllen = sizeof control};
    return TEMP_FAILURE_RETRY(sendmsg(helper_fd, &message, MSG_NOSIGNAL)) >= 0;
}

static tw_status receive(const tw_protocol_call *call, int fd, void *to, size_t size,
                         tw_error *error)
{
    for (size_t done = 0; done < size;) {
        if (call->interrupted(call->interrupted_context)) {
            return fail_cancelled(error);
        }
        if (poll(&(struct pollfd){fd, POLLIN}, 1, POLL_MS) > 0) {
            ssize_t got = TEMP_FAILURE_RETRY(read(fd, (char *)to + done, size - done));
            if (got <= 0) {
                return fail_helper(error);
            }
            done += (size_t)got;
        }
    }
    return TW_OK;
}

/* The bytes of a range go to its memory, and any others to `text`. */
static tw_status take_answer(const tw_protocol_call *call, int fd, const tw_range *range,
                             buffer *text, tw_error *error)
{
    answer_header header = {0};
    TRY(receive(call, fd, &header, sizeof header, error));
    if (header.status == TW_OK && range->memory) {
        return header.size == range->size
                   ? receive(call, fd, range->memory, range->size, error)
                   : fail(error, TW_IO, "the file system gives another range than it is asked for");
    }
    if (!buffer_extend(text, header.size)) {
        return fail_memory(error);
    }
    TRY(receive(call, fd, text->data, text->size, error));
    return header.status == TW_OK ? TW_OK
                                  : fail(error, (tw_status)header.status, "%s", buffer_text(text));
}

static tw_status ask(const tw_protocol_call *call, const char *operation,
                     const tw_object_info *object, const tw_range *range, buffer *text,
                     tw_error *error)
{
    pthread_once(&start_once, start_helper);
    int ends[2];
    if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends) != 0) {
        return fail_errno(error, errno, "cannot ask fsspec");
    }
    buffer request = {0};
    buffer_printf(&request, "%s%c%s%c%s%c%" PRIu64 "%c%" PRIu64 "%c%" PRIu64 "%c", operation, 0,
                  call->url, 0, object->etag, 0, object->size, 0, range->offset, 0, range->size, 0);
    bool sent = !request.failed && send_request(&request, ends[1]);
    buffer_free(&request);
    io_close(&ends[1]);
    tw_status status = sent ? take_answer(call, ends[0], range, text, error) : fail_helper(error);
    io_close(&ends[0]);
    return status;
}

static tw_status visit_answer(const tw_protocol_call *call, const char *operation,
                              tw_list_fn *visit, void *context, tw_error *error)
{
    buffer text = {0};
    tw_status status =
        ask(call, operation, &(tw_object_info){.etag = ""}, &(tw_range){0}, &text, error);
    bool goes_on = status == TW_OK;
    for (slice rest = buffer_slice(&text); goes_on && rest.size > 0;) {
        tw_object_info object = {text_cut(&rest, '\0').data};
        text_number(text_cut(&rest, '\0'), &object.size);
        object.etag = text_cut(&rest, '\0').data;
        goes_on = visit(&object, context);
    }
    buffer_free(&text);
    return status;
}

static tw_status list(const tw_protocol_call *call, bool recursive, tw_list_fn *visit,
                      void *context, tw_error *error)
{
    return visit_answer(call, recursive ? "walk" : "list", visit, context, error);
}

static tw_status find(const tw_protocol_call *call, tw_list_fn *visit, void *context,
                      tw_error *error)
{
    return visit_answer(call, "find", visit, context, error);
}

static tw_status read_range(const tw_protocol_call *call, const tw_object_info *object,
                            const tw_range *range, tw_error *error)
{
    buffer message = {0};
    tw_status status = ask(call, "read", object, range, &message, error);
    buffer_free(&message);
    return status;
}

void python_protocols_register(void)
{
    tw_protocol any = {sizeof any, .list = list, .find = find, .read = read_range};
    tw_protocol_register(&any, NULL);
}
