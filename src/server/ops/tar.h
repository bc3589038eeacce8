/* A tar archive whose members' bytes come from a stream, made as it is read. */
#pragma once

#include "store/read/reader.h"

typedef struct tar tar;

/* NULL if memory runs out. */
tar *tar_open(void);

/* Add all members before the first read. False if memory runs out. */
bool tar_add(tar *t, slice name, uint64_t size, int64_t modified_s);

uint64_t tar_size(const tar *t);
size_t tar_memory(const tar *t);

/* As stream_read. */
tw_status tar_read(tar *t, stream *s, reader *r, char *to, size_t size, size_t *got,
                   tw_error *error);

void tar_close(tar *t);
