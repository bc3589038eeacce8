/* SQLite across a fork, which it does not support by itself.
 *
 * SQLite keeps one record for each database file in the process, found by device and inode. It
 * holds the POSIX locks that the process has, and the mapping of the WAL's index. A child inherits
 * the records but not the locks. A new connection there would join an old record and take no lock,
 * so that other processes would reset the WAL under it. Closing the old connections would not
 * help: that rolls back and checkpoints in the parent's files.
 *
 * So a child never touches an inherited connection, and SQLite's `stat` there reports another
 * device for the files that were open at the fork, which gives new connections new records. Other
 * databases of the program are not affected. SQLite's static mutexes are held across the fork, so
 * that no thread that is gone has one. */
#pragma once

#include <stdbool.h>

typedef struct open_database {
    const char *path;
    unsigned fork_generation;
    struct open_database *next;
} open_database;

/* Call it before any other use of SQLite. `path` is absolute, and lasts as long as the entry. */
void database_register(open_database *entry, const char *path);

/* Call it after the connection has closed. */
void database_unregister(open_database *entry);

bool database_is_inherited(const open_database *entry);
