#include "copy/sides.h"

#include "copy/overlap.h"
#include "copy/places.h"
#include "source/glob.h"
#include "source/source.h"

/* As in a .gitignore, a pattern that matches a folder leaves out all that is in it. */
bool sync_excludes(const sync_request *request, slice name)
{
    for (size_t end = 1; request->excluded.size > 0 && end <= name.size; end++) {
        if ((end == name.size || name.data[end] == '/') &&
            glob_matches(&request->excluded, (slice){name.data, end})) {
            return true;
        }
    }
    return false;
}

static bool is_wanted(void *request, slice name)
{
    return !sync_excludes(request, name);
}

/* By a glob, or by a range in braces. */
static bool is_selection(const dataset *d)
{
    return d->patterns.size > 0 || d->named.size > 0;
}

static tw_status list_source(sides *s, const sync_request *request, task *t, tw_error *error)
{
    const char *address = request->source;
    bool has_wildcard = strpbrk(address, GLOB_CHARACTERS);
    dataset_request wanted = {address,
                              request->store,
                              !request->recursive && !has_wildcard,
                              .keep_markers = true,
                              .wants = is_wanted,
                              .context = (void *)request,
                              .stop = {task_is_cancelled, t}};
    tw_status status = dataset_open(&wanted, &s->dataset, error);
    if (status == TW_OK && !request->recursive && !s->dataset->unfiltered &&
        !is_selection(s->dataset)) {
        status = fail(error, TW_INVALID, "%s: this is a folder, not a file", address);
    }
    if ((status == TW_NOT_FOUND || status == TW_INVALID) && !request->recursive && error) {
        tw_error cause = *error;
        error_set(error, status, "%s; -r takes a folder", cause.message);
    }
    if (status != TW_OK && status != TW_CANCELLED && request->deletes_extras) {
        error_prefix(error, "nothing was deleted");
    }
    return status;
}

/* What precedes the last '/' of the first `size` bytes, and that '/'. */
static void set_folder(buffer *folder, const char *address, size_t size)
{
    const char *slash = memrchr(address, '/', size);
    buffer_set(folder, slash ? (slice){address, (size_t)(slash + 1 - address)} : slice_of("./"));
}

static bool names_folder(const char *address)
{
    struct stat info;
    const source_ops *source = source_of(address);
    if (slice_ends_with(slice_of(address), slice_of("/"))) {
        return true;
    }
    return source->is_file_tree ? stat(address, &info) == 0 && S_ISDIR(info.st_mode)
                                : !strchr(address + strlen(source->prefix), '/');
}

static tw_status find_folders(sides *s, const sync_request *request, tw_error *error)
{
    const dataset *d = s->dataset;
    const char *source = request->source;
    const char *target = request->destination;
    bool is_glob = is_selection(d);
    TRY(keys_get(d->keys, 0, s->first_key, error));
    if (request->deletes_extras && (d->unfiltered || is_glob)) {
        return fail(error, TW_INVALID,
                    "%s: --delete needs a folder as its source; --exclude leaves names out",
                    source);
    }
    buffer_set(&s->from_folder, slice_of(source));
    buffer_set(&s->to_folder, slice_of(target));
    if (d->unfiltered || is_glob) {
        set_folder(&s->from_folder, source,
                   is_glob ? strcspn(source, GLOB_CHARACTERS) : strlen(source));
    }
    if (d->unfiltered && (request->into_folder || names_folder(target))) {
        s->single_name = slice_of(s->first_key + d->base_size);
    } else if (d->unfiltered) {
        set_folder(&s->to_folder, target, strlen(target));
        s->single_name = slice_of(basename(target));
    }
    return TW_OK;
}

static tw_status reopen(place *p, tw_error *error)
{
    place_close(p);
    return place_open(p, true, error);
}

tw_status sides_open(sides *s, const sync_request *request, task *t, tw_error *error)
{
    if (!place_kind(request->destination)->write ||
        (request->removes_source && !place_kind(request->source)->remove)) {
        bool is_target = !place_kind(request->destination)->write;
        return fail(error, TW_INVALID, "%s: an address of this kind can only be read",
                    is_target ? request->destination : request->source);
    }
    if (source_of(request->destination)->is_file_tree) {
        TRY(path_check(request->destination, error));
    }
    TRY(list_source(s, request, t, error));
    TRY(find_folders(s, request, error));
    s->from = (place){buffer_text(&s->from_folder), request->store, t};
    s->to = (place){buffer_text(&s->to_folder), request->store, t};
    if (s->from_folder.failed || s->to_folder.failed) {
        return fail_memory(error);
    }
    TRY(place_open(&s->from, false, error));
    TRY(place_open(&s->to, false, error));
    overlap_question q = {&s->from, &s->to, slice_of(s->first_key + s->dataset->base_size),
                          s->single_name, request->removes_source || request->deletes_extras};
    TRY(overlap_check(&q, error));
    if (request->dry_run) {
        return TW_OK;
    }
    if (request->removes_source) {
        TRY(reopen(&s->from, error));
    }
    return reopen(&s->to, error);
}

void sides_close(sides *s)
{
    place_close(&s->from);
    place_close(&s->to);
    dataset_close(s->dataset);
    buffer_free(&s->from_folder);
    buffer_free(&s->to_folder);
}
