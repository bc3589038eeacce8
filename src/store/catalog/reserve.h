/* The reserve: disk space that a local store keeps for a disk that another program fills.
 *
 * A delete is a write to the WAL, and even a read must first make the WAL's index. So the WAL owns
 * blocks beyond its end. A transaction writes each page of the catalog at most once, so their
 * number grows with the catalog, up to a limit. The disk is *tight* when less than that is free.
 *
 * SQLite empties the WAL and its index between uses. On a tight disk it could not get those blocks
 * back: another program takes them, or the file system keeps them for root. So there the two files
 * are zeroed in place. The empty file RESERVE_NAME owns a few more blocks, and frees them on a
 * tight disk, for a catalog that must grow or has lost those two files. */
#pragma once

#include <stdbool.h>

#define RESERVE_NAME "reserve"

/* Before the catalog is opened or written. Returns whether the disk is tight. */
bool reserve_spend_if_tight(const char *folder);

/* After a write has failed all the same, as under a quota: the next try may then succeed. */
void reserve_spend(const char *folder);

/* After a connection has closed. The last one empties the WAL, which frees its blocks. */
void reserve_take_back(const char *folder);

/* Creates the reserve, or makes it whole. Gives ENOSPC if the disk is tight, and so has no room for
 * objects. */
int reserve_fill(const char *folder);
