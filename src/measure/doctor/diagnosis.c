#include "measure/doctor/diagnosis.h"

#include "base/io.h"

#include <stdarg.h>
#include <stdlib.h>

static const char *const level_names[] = {"ok", "note", "unknown", "slows", "blocks"};

void diagnosis_add(diagnosis *x, const char *check, level l, const char *fix, const char *format,
                   ...)
{
    char finding[2048];
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(finding, sizeof finding, format, arguments);
    va_end(arguments);
    x->blocked |= l == LEVEL_BLOCKS;
    json_array_append_new(record_get(x->record, "details", "checks"),
                          json_pack("{ss ss so so}", "check", check, "level", level_names[l],
                                    "finding", record_text(finding), "fix", record_text(fix)));
}

void diagnosis_publish(diagnosis *x)
{
    pthread_mutex_lock(&x->mutex);
    json_decref(x->published);
    x->published = json_deep_copy(x->record);
    pthread_mutex_unlock(&x->mutex);
}

__attribute__((format(printf, 3, 0))) static void
under_root(const diagnosis *x, char path[PATH_MAX], const char *format, va_list arguments)
{
    size_t used = (size_t)snprintf(path, PATH_MAX / 2, "%s", x->options->root);
    vsnprintf(path + MIN(used, PATH_MAX / 2), PATH_MAX / 2, format, arguments);
}

slice diagnosis_read(diagnosis *x, const char *format, ...)
{
    char path[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    under_root(x, path, format, arguments);
    va_end(arguments);
    buffer text = {0};
    io_read_file(AT_FDCWD, path, &text);
    text.size -= slice_ends_with(buffer_slice(&text), slice_of("\n"));
    slice read = {buffer_text(&text), text.size};
    buffer_append(&x->texts, &text, sizeof text);
    return read;
}

bool diagnosis_resolve(const diagnosis *x, char real[PATH_MAX], const char *format, ...)
{
    char path[PATH_MAX];
    char whole[PATH_MAX];
    va_list arguments;
    va_start(arguments, format);
    under_root(x, path, format, arguments);
    va_end(arguments);
    size_t root_size = strlen(x->options->root);
    bool found = realpath(path, whole) && strncmp(whole, x->options->root, root_size) == 0;
    snprintf(real, PATH_MAX, "%s", found ? whole + root_size : "");
    return found;
}
