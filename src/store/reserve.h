/* The reserve: disk space that a local store keeps for a disk that another program fills.
 *
 * A delete is a write to the WAL, and even a read must first make the WAL's index. So the empty
 * file RESERVE_NAME owns blocks beyond its end. A transaction writes each page of the catalog at
 * most once, so the reserve grows with the catalog, up to a limit. The disk is *tight* when less
 * than that is free. Then most of the reserve moves to the WAL's own file, where no other program
 * can take it, and the rest becomes free for the index. */
#pragma once

#include <stdbool.h>

#define RESERVE_NAME "reserve"

/* Before the catalog is opened or written. Returns whether the disk is tight. */
bool reserve_spend_if_tight(const char *folder);

/* After a write has failed all the same, as under a quota: the next try may then succeed. */
void reserve_spend(const char *folder);

/* After a connection has closed. The last one empties the WAL, which frees its blocks. */
void reserve_take_back(const char *folder);

/* Creates the reserve, or makes it whole. Gives ENOSPC if the disk would then be tight, and so has
 * no room for objects. */
int reserve_fill(const char *folder);
