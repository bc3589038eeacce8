/* Filling in a tw_error. Every function accepts NULL for it. */
#pragma once

#include <tensorwell/tensorwell.h>

#define PRINTF_LIKE(at) __attribute__((format(printf, at, (at) + 1)))

/* From a call that was told not to wait for the disk, and would have. It never leaves the library.
 */
#define TW_WOULD_WAIT TW_TIMEOUT

/* Returns from the function unless the call gives TW_OK. */
#define TRY(call)                                                                                  \
    do {                                                                                           \
        tw_status tried = (call);                                                                  \
        if (tried != TW_OK) {                                                                      \
            return tried;                                                                          \
        }                                                                                          \
    } while (0)

void error_set(tw_error *error, tw_status status, const char *format, ...) PRINTF_LIKE(3);

/* Puts "<format>: " before the message: the key or file that the caller was working on. */
void error_prefix(tw_error *error, const char *format, ...) PRINTF_LIKE(2);

/* Macros, so that static analysis sees which status comes back. */
#define fail(error, status, ...) (error_set(error, status, __VA_ARGS__), (tw_status)(status))
#define fail_memory(error) fail(error, TW_NO_MEMORY, "out of memory")
#define fail_cancelled(error) fail(error, TW_CANCELLED, "interrupted")

/* Appends the text of an errno value to the message. */
#define fail_errno(error, code, ...) error_failed(error_set_errno(error, code, __VA_ARGS__))

tw_status error_set_errno(tw_error *error, int code, const char *format, ...) PRINTF_LIKE(3);

static inline tw_status error_failed(tw_status status)
{
    return status == TW_OK ? TW_IO : status;
}

static inline tw_status error_copy(tw_error *to, const tw_error *from)
{
    if (to) {
        *to = *from;
    }
    return error_failed(from->status);
}
