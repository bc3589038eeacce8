/* Stamps tell whether the rows under a prefix have changed, without a look at them.
 *
 * A key's first folder falls into one of a bucket's STAMP_SLOTS *slots*, and each slot has two
 * stamps:
 *
 *     current   changes with any of its current rows
 *     history   changes with anything that a snapshot may show, such as where the bytes lie. So
 *               compaction and repair change it, and an ordinary put or delete does not
 *
 * In SQLite a stamp is a random number in the system row stamp/NUMBER, so a catalog that is
 * restored and then written never repeats one. In PostgreSQL such a row would make commits wait for
 * each other. There a stamp is a tally of commits, together with the name of the database's run. */
#pragma once

#include "base/error.h"
#include "store/catalog/schema.h"

stamp_notes *stamps_notes(catalog *c);

/* After each change to a row of any bucket or area. */
tw_status stamps_note(catalog *c, int64_t bucket, slice key, tw_error *error);

/* For the keys in a folder, whose name is empty or ends in '/'. `bucket` may be a snapshot's id,
 * and the result then tells nothing about which snapshot it is. It is 0 if there is no telling,
 * because only a release without stamps has written to the bucket. */
tw_status stamps_read(catalog *c, int64_t bucket, slice folder, uint64_t *stamp, tw_error *error);

bool stamps_is_key(slice system_key);
