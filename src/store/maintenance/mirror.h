/* Makes the rows of keys in one store those of another, with their lifetimes, and copies the bytes
 * that it lacks. backup.c decides which keys, and when. */
#pragma once

#include "store/read/reader.h"
#include "store/write/changes.h"

/* Start it with the first three fields and `reader.store`, and open `writer` on `to`. */
typedef struct mirror {
    tw_store *from;
    tw_store *to;
    task *task; /* counts the rows and the bytes that are copied, and the rows that are unchanged */
    reader reader;
    tw_writer *writer;

    buffer plan;      /* the keys that have been read, each with its bucket and its rows */
    buffer skipped;   /* buckets and keys that `from` cannot give now, so `to` keeps what it has */
    uint64_t removed; /* rows of `to` that `from` no longer has */
    uint64_t dropped_bytes;

    /* Scratch space. */
    buffer theirs;
    buffer copies;
    buffer record;
    found_row row;
} mirror;

/* What one transaction knows of a bucket, so that empty areas cost no lookups. */
typedef struct mirror_bucket {
    catalog *catalog;
    bucket_info info;
    bool has_rows[AREA_COUNT];
    bool has_quarantine;
} mirror_bucket;

/* A bucket that is missing has no rows. */
tw_status mirror_look(catalog *c, slice name, mirror_bucket *bucket, tw_error *error);

/* Adds a key to the plan, with the rows that it has in `from`. */
tw_status mirror_plan(mirror *m, const mirror_bucket *bucket, slice key, tw_error *error);

/* Copies bytes and stages changes for the plan, which it empties. With `commit`, it calls that
 * between keys whenever enough is staged. No key may be staged twice for one commit. */
typedef tw_status mirror_commit_fn(void *context, tw_error *error);
tw_status mirror_stage(mirror *m, mirror_commit_fn *commit, void *context, tw_error *error);

/* Within the steps of writer_commit_with: makes the staged changes, past all rules of buckets. */
tw_status mirror_apply(transaction *t, slice staged, tw_error *error);

void mirror_close(mirror *m);
