#include "record/inputs.h"

#include "base/text.h"
#include "source/source.h"
#include "transfer/read.h"

#include <errno.h>
#include <sys/stat.h>

#define READ_AHEAD_BYTES (8 * MIB)

static const char *const log_endings[] = {".log", ".out", ".txt", ".json", ".csv"};

/* The objects under an address, end to end: one read ahead takes many small ones at once. */
typedef struct listing {
    const input_visitor *visitor;
    const char *address;
    buffer names;
    tw_object *objects;
    buffer ahead;
    uint64_t ahead_start;
    uint64_t at;
    uint64_t object; /* in hand */
    uint64_t end;    /* of that */
    tw_error failure;
} listing;

bool input_is_named_as_records(slice name)
{
    return name.size >= 6 && text_matches(slice_from(name, name.size - 6), ".jsonl");
}

static bool wants(void *context, slice name)
{
    const listing *l = context;
    bool wanted = input_is_named_as_records(name);
    for (size_t i = 0; i < COUNT_OF(log_endings); i++) {
        size_t size = strlen(log_endings[i]);
        wanted |=
            name.size > size && text_matches(slice_from(name, name.size - size), log_endings[i]);
    }
    if (!wanted) {
        tw_error shown;
        error_set(&shown, TW_OK, "%.*s in %s", SLICE_ARG(name), l->address);
        l->visitor->pass_over(l->visitor->context, shown.message);
    }
    return wanted;
}

static tw_status add_name(void *context, slice name, tw_error *error)
{
    listing *l = context;
    buffer_put_slice(&l->names, name);
    return l->names.failed ? fail_memory(error) : TW_OK;
}

static tw_status read_ahead(listing *l, tw_error *error)
{
    const dataset *d = l->objects->dataset;
    uint64_t offset = dataset_sample_bytes(d, l->object) - (l->end - l->at);
    tw_status status = TW_OK;
    l->ahead_start = l->at;
    l->ahead.size = 0;
    for (uint64_t i = l->object;
         status == TW_OK && i < d->count && l->ahead.size < READ_AHEAD_BYTES; i++, offset = 0) {
        uint64_t size = MIN(dataset_sample_bytes(d, i) - offset, READ_AHEAD_BYTES - l->ahead.size);
        status = objects_queue(l->objects, i, offset, size,
                               (uintptr_t)(l->ahead.data + l->ahead.size), error);
        l->ahead.size += size;
    }
    return objects_finish(l->objects, status, error);
}

static ssize_t read_object(void *context, char *data, size_t size)
{
    listing *l = context;
    if (l->at == l->end) {
        return 0;
    }
    if (l->at >= l->ahead_start + l->ahead.size && read_ahead(l, &l->failure) != TW_OK) {
        l->ahead.size = 0;
        errno = EIO;
        return -1;
    }
    size = MIN(size, MIN(l->end, l->ahead_start + l->ahead.size) - l->at);
    memcpy(data, l->ahead.data + (l->at - l->ahead_start), size);
    l->at += size;
    return (ssize_t)size;
}

static tw_status visit_objects(listing *l, tw_error *error)
{
    if (!buffer_reserve(&l->ahead, READ_AHEAD_BYTES)) {
        return fail_memory(error);
    }
    const dataset *d = l->objects->dataset;
    cursor names = {buffer_slice(&l->names)};
    bool slash = slice_ends_with(slice_of(l->address), slice_of("/"));
    tw_status status = TW_OK;
    for (uint64_t i = 0; status == TW_OK && i < d->count; i++) {
        char name[2 * TW_KEY_BYTES];
        slice key = cursor_slice(&names);
        snprintf(name, sizeof name, d->unfiltered ? "%s" : "%s%s%.*s", l->address, slash ? "" : "/",
                 SLICE_ARG(key));
        l->object = i;
        l->at = l->end;
        l->end += dataset_sample_bytes(d, i);
        FILE *file = fopencookie(l, "r", (cookie_io_functions_t){.read = read_object});
        if (!file) {
            return fail_memory(error);
        }
        status = l->visitor->visit(l->visitor->context, file, name, error);
        fclose(file);
    }
    return l->failure.status == TW_OK ? status : error_copy(error, &l->failure);
}

static tw_status visit_listed(const char *address, const char *store, const input_visitor *visitor,
                              tw_error *error)
{
    tw_transfer *t = NULL;
    TRY(tw_transfer_open(&(tw_transfer_options){sizeof(tw_transfer_options), store}, &t, error));
    listing l = {visitor, address};
    dataset_request request = {address, .wants = wants, .visit = add_name, .context = &l};
    tw_status status = objects_open(t, request, &l.objects, error);
    if (status == TW_NOT_FOUND) {
        error_prefix(error, "found no records, which are in files named *.jsonl");
    }
    status = status == TW_OK ? visit_objects(&l, error) : status;
    tw_object_close(l.objects);
    tw_transfer_close(t);
    buffer_free(&l.names);
    buffer_free(&l.ahead);
    return status;
}

tw_status inputs_visit(const char *address, const char *store, const input_visitor *visitor,
                       tw_error *error)
{
    struct stat info;
    if (strcmp(address, "-") == 0) {
        return visitor->visit(visitor->context, stdin, "standard input", error);
    }
    if (!source_of(address)->is_file_tree || (stat(address, &info) == 0 && S_ISDIR(info.st_mode))) {
        return visit_listed(address, store, visitor, error);
    }
    FILE *file = fopen(address, "re");
    if (!file) {
        return fail_errno(error, errno, "%s", address);
    }
    tw_status status = visitor->visit(visitor->context, file, address, error);
    fclose(file);
    return status;
}

bool input_has_records(FILE *file, const char *name)
{
    int first = getc(file);
    for (const char *mark = "\xef\xbb\xbf"; *mark && first == (uint8_t)*mark; mark++) {
        first = getc(file);
    }
    ungetc(first, file);
    return first == '{' || input_is_named_as_records(slice_of(name));
}
