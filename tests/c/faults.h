/* Failures at the I/O seam. The linker sends the library's calls, but not SQLite's, through here.
 */
#pragma once

#include <stdatomic.h>

typedef struct faults {
    /* The call that counts one of these down to zero fails. */
    atomic_int writes_left;
    atomic_int syncs_left;
    atomic_bool no_io_uring;

    /* Called before each read, write or sync, if set. */
    void (*before_read)(void);
    void (*before_write)(void);
    void (*before_sync)(void);
} faults;

extern faults fault;
