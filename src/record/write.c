#include "record/write.h"

#include "base/io.h"
#include "source/source.h"

#include <errno.h>
#include <libgen.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

#define OBJECT_MAX_BYTES (256 * MIB)
#define SIGNATURE "{\"tensorwell_record\""

char *records_as_lines(const json_t *records)
{
    buffer lines = {0};
    for (size_t i = 0; i < json_array_size(records); i++) {
        char *line = json_dumps(json_array_get(records, i), JSON_COMPACT | JSON_REAL_PRECISION(9));
        lines.failed |= !line;
        buffer_printf(&lines, "%s\n", line ? line : "");
        free(line);
    }
    buffer_add_byte(&lines, '\0');
    if (lines.failed) {
        buffer_free(&lines);
        return NULL;
    }
    return lines.data;
}

/* A slip of the hand must not put records at the end of a dataset or a checkpoint. */
static tw_status check_contents(slice start, tw_error *error)
{
    if (start.size >= sizeof SIGNATURE &&
        !memmem(start.data, MIN(start.size, DIRECT_ALIGN), &SIGNATURE[1], strlen(SIGNATURE) - 1)) {
        return fail(error, TW_INVALID, "this holds something other than records; name another");
    }
    return TW_OK;
}

static tw_status append_locked(int fd, const char *lines, tw_error *error)
{
    struct stat info;
    char start[DIRECT_ALIGN];
    size_t got = 0;
    char last = '\n';
    int code = io_stat(fd, &info);
    uint64_t end = code ? 0 : (uint64_t)info.st_size;
    if (code == 0 && !S_ISREG(info.st_mode)) {
        return fail(error, TW_INVALID, "this is no file; `--json` prints the records");
    }
    code = code ? code : io_read(fd, start, sizeof start, 0, &got);
    code = code || end == 0 ? code : io_read_all(fd, &last, 1, end - 1);
    if (code != 0) {
        return fail_errno(error, code, "cannot read the file");
    }
    TRY(check_contents((slice){start, got}, error));
    /* A line that a kill cut short must not swallow the next. */
    size_t mend = last != '\n' && lines[0];
    code = io_write(fd, "\n", mend, end);
    code = code ? code : io_write(fd, lines, strlen(lines), end + mend);
    code = code ? code : io_sync(fd);
    if (code != 0) {
        bool undone = ftruncate(fd, (off_t)end) == 0;
        return fail_errno(error, code, "cannot write%s", undone ? "" : ", and left part of a line");
    }
    return TW_OK;
}

static tw_status append_to_file(const char *path, const char *lines, tw_error *error)
{
    char copy[PATH_MAX];
    snprintf(copy, sizeof copy, "%s", path);
    const char *folder = dirname(copy);
    int fd = -1;
    int code = io_open(AT_FDCWD, path, O_RDWR | (lines[0] ? O_CREAT : 0), &fd);
    if (code == ENOENT && !lines[0] && !slice_ends_with(slice_of(path), slice_of("/"))) {
        return access(folder, W_OK) == 0 ? TW_OK : fail_errno(error, errno, "cannot create it");
    }
    if (code != 0) {
        return fail_errno(error, code, "cannot open the file");
    }
    /* Some network file systems have no locks. */
    flock(fd, LOCK_EX);
    tw_status status = append_locked(fd, lines, error);
    io_close(&fd);
    code = status == TW_OK ? io_sync_folder(AT_FDCWD, folder) : 0;
    return code ? fail_errno(error, code, "cannot sync its folder") : status;
}

/* Gives nothing for an object that is not there yet. */
static tw_status read_object(tw_transfer *t, const char *address, buffer *text, tw_error *error)
{
    tw_object *object = NULL;
    tw_status status = tw_object_open(t, address, &object, error);
    if (status != TW_OK) {
        return status == TW_NOT_FOUND ? TW_OK : status;
    }
    tw_range all = {.size = tw_object_size(object)};
    all.memory = all.size <= OBJECT_MAX_BYTES ? buffer_extend(text, all.size) : NULL;
    status = all.memory ? tw_read(object, &all, 1, error)
                        : fail(error, TW_INVALID,
                               "%s is too large to extend; end the address in / instead", address);
    tw_object_close(object);
    if (status == TW_OK && (status = check_contents(buffer_slice(text), error)) != TW_OK) {
        error_prefix(error, "%s", address);
    }
    return status;
}

/* Returns whether the name is a new one. */
static bool name_object(const char *destination, const json_t *record, buffer *name)
{
    slice after_scheme = slice_of(strstr(destination, "://") + 3);
    bool bucket_alone = !memchr(after_scheme.data, '/', after_scheme.size);
    buffer_printf(name, "%s%s", destination, bucket_alone ? "/" : "");
    if (!bucket_alone && !slice_ends_with(after_scheme, slice_of("/"))) {
        return false;
    }
    buffer_printf(name, "%.10s-%s.jsonl", member_text(record, "time"), member_text(record, "id"));
    return true;
}

static tw_status extend_object(const char *address, bool new, const char *store, const char *lines,
                               tw_error *error)
{
    tw_transfer *t = NULL;
    TRY(tw_transfer_open(&(tw_transfer_options){sizeof(tw_transfer_options), store}, &t, error));
    buffer text = {0};
    tw_status status = new &&lines[0] ? TW_OK : read_object(t, address, &text, error);
    if (status == TW_OK && lines[0]) {
        buffer_add_text(&text, text.size > 0 && text.data[text.size - 1] != '\n' ? "\n" : "");
        buffer_add_text(&text, lines);
        status = text.failed ? fail_memory(error)
                             : tw_write(t, address, &(tw_range){0, text.size, text.data}, 1, error);
    }
    buffer_free(&text);
    tw_transfer_close(t);
    return status;
}

/* With no lines, it only looks. */
static tw_status add_lines(const char *destination, const char *store, const json_t *first,
                           const char *lines, tw_error *error)
{
    if (source_of(destination)->is_file_tree) {
        tw_status status = append_to_file(destination, lines, error);
        if (status != TW_OK) {
            error_prefix(error, "%s", destination);
        }
        return status;
    }
    buffer name = {0};
    bool new = name_object(destination, first, &name);
    tw_status status = extend_object(buffer_text(&name), new, store, lines, error);
    buffer_free(&name);
    return status;
}

tw_status records_check(const char *destination, const char *store, tw_error *error)
{
    return add_lines(destination, store, NULL, "", error);
}

tw_status records_write(const char *destination, const char *store, const json_t *records,
                        tw_error *error)
{
    char *lines = records_as_lines(records);
    tw_status status = lines
                           ? add_lines(destination, store, json_array_get(records, 0), lines, error)
                           : fail_memory(error);
    free(lines);
    return status;
}
