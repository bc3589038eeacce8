#include "store/read/files.h"

#include "base/io.h"
#include "store/segments.h"

#include <stdlib.h>

/* Past this many, opening one more sweeps first. */
#define OPEN_FILES_MANY 1024

typedef struct entry {
    uint32_t id;
    segment_file *file;
} entry;

/* Under the mutex. */
static segment_file *hold(const segment_files *set, uint32_t id)
{
    size_t count = BUFFER_COUNT(set->open, entry);
    entry *found =
        count ? bsearch(&id, set->open.data, count, sizeof(entry), segment_id_compare) : NULL;
    if (!found) {
        return NULL;
    }
    found->file->holders++;
    found->file->used = true;
    return found->file;
}

/* Under the mutex. Takes `*fd` unless it fails. */
static segment_file *insert(segment_files *set, uint32_t id, int *fd)
{
    segment_file *file = malloc(sizeof *file);
    entry *place = file ? BUFFER_PUSH(&set->open, entry) : NULL;
    if (!place) {
        free(file);
        return NULL;
    }
    *file = (segment_file){id, *fd, 1, true};
    *fd = -1;
    for (; place > BUFFER_ITEMS(set->open, entry) && place[-1].id > id; place--) {
        *place = place[-1];
    }
    *place = (entry){id, file};
    return file;
}

tw_status segment_files_hold(segment_files *set, uint32_t id, bool wait, segment_file **file,
                             tw_error *error)
{
    pthread_mutex_lock(&set->mutex);
    *file = hold(set, id);
    size_t count = BUFFER_COUNT(set->open, entry);
    pthread_mutex_unlock(&set->mutex);
    if (*file || !wait) {
        return *file ? TW_OK : TW_WOULD_WAIT;
    }
    if (count >= OPEN_FILES_MANY) {
        segment_files_sweep(set);
    }
    int fd = -1;
    tw_status status = segment_open(set->store, id, &fd, error);
    TRY(status == TW_CORRUPT ? TW_CHANGED : status);
    /* Saves a look at the clock in each read. Only the file's owner may. */
    fcntl(fd, F_SETFL, O_NOATIME);

    pthread_mutex_lock(&set->mutex);
    *file = hold(set, id);
    *file = *file ? *file : insert(set, id, &fd);
    pthread_mutex_unlock(&set->mutex);
    io_close(&fd);
    return *file ? TW_OK : fail_memory(error);
}

static void close_all(buffer *entries)
{
    for (size_t i = 0; i < BUFFER_COUNT(*entries, entry); i++) {
        segment_file *file = BUFFER_ITEMS(*entries, entry)[i].file;
        io_close(&file->fd);
        free(file);
    }
    buffer_free(entries);
}

void segment_files_sweep(segment_files *set)
{
    buffer idle = {0};
    pthread_mutex_lock(&set->mutex);
    entry *entries = BUFFER_ITEMS(set->open, entry);
    size_t kept = 0;
    for (size_t i = 0; i < BUFFER_COUNT(set->open, entry); i++) {
        segment_file *file = entries[i].file;
        file->used = file->used && (!store_is_remote(set->store) ||
                                    set->store->backend->segments->touch(file->fd));
        entry *place = file->used || file->holders > 0 ? NULL : BUFFER_PUSH(&idle, entry);
        *(place ? place : &entries[kept++]) = entries[i];
        file->used = false;
    }
    set->open.size = kept * sizeof(entry);
    pthread_mutex_unlock(&set->mutex);
    /* The last close of a removed file frees its blocks, which takes long. */
    close_all(&idle);
}

void segment_files_close(segment_files *set)
{
    close_all(&set->open);
}
