/* Surviving a fork, which another thread of the program may call at any moment.
 *
 * The child has a copy of all memory and descriptors, but only the thread that forked. What belongs
 * to the parent is left alone there: not used, and not closed either, since closing a connection or
 * a lock would show in the parent. There are four tools for that:
 *
 *   The generation  tells a handle that it is in a child.
 *   A hook          resets a file's static state in the child.
 *   A guard         is a short stretch of code that a fork waits for. It is for the global locks of
 *                   libraries, which a child cannot reset.
 *   Private files   are taken from the child at once, with their locks. See io.h. */
#pragma once

#include "base/error.h"

/* 0 at first, and one more in the child of each fork. */
unsigned fork_generation(void);

#define fail_inherited(error, what)                                                                \
    fail(error, TW_INVALID, "%s does not survive a fork; open one in this process", what)

typedef void fork_fn(void);

/* Any of them may be NULL. A lock that `before` takes must never be taken inside a guard. */
typedef struct fork_hook {
    fork_fn *in_child;
    fork_fn *before;
    fork_fn *in_parent;
    struct fork_hook *next;
} fork_hook;

/* Call it once for each hook, which must be static. */
void fork_add_hook(fork_hook *hook);

/* Defines a file's hook, which is added when the library loads: FORK_HOOK(.in_child = forget) */
#define FORK_HOOK(...)                                                                             \
    __attribute__((constructor)) static void add_fork_hook(void)                                   \
    {                                                                                              \
        static fork_hook hook = {__VA_ARGS__};                                                     \
        fork_add_hook(&hook);                                                                      \
    }

/* Guards nest. Inside one, do not wait for the network, for another thread or for a callback of
 * the program's, such as an interrupter: Python forks while it holds the interpreter's lock. A
 * fork gives up waiting after two seconds. */
void fork_guard_enter(void);
void fork_guard_leave(void);

/* Set it inside the guard that opens or closes the descriptor. In a child, a private descriptor's
 * number stays taken, but every use of it fails. */
void fork_set_private(int fd, bool on);
bool fork_is_private(int fd);
