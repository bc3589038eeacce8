#include "tensors/selection.h"

#include <fnmatch.h>

tw_status selection_open(tensor_selection *s, tw_error *error)
{
    s->matched = json_object();
    bool sound = s->matched;
    for (const char *const *name = s->names; sound && name && *name; name++) {
        sound = json_object_set_new_nocheck(s->matched, *name, json_false()) == 0;
        if (strpbrk(*name, "*?")) {
            buffer_append(&s->patterns, (const void *)name, sizeof *name);
        }
    }
    return sound && !s->patterns.failed ? TW_OK : fail_memory(error);
}

static bool note_match(tensor_selection *s, const char *given)
{
    return json_object_iter_set(s->matched, json_object_iter_at(s->matched, given), json_true()) ==
           0;
}

bool selection_takes(tensor_selection *s, const char *name)
{
    bool taken = !s->names || note_match(s, name);
    for (size_t i = 0; i < BUFFER_COUNT(s->patterns, const char *); i++) {
        const char *pattern = BUFFER_ITEMS(s->patterns, const char *)[i];
        taken |= fnmatch(pattern, name, 0) == 0 && note_match(s, pattern);
    }
    return taken;
}

tw_status selection_check(const tensor_selection *s, tw_error *error)
{
    for (const char *const *name = s->names; name && *name; name++) {
        if (json_is_false(json_object_get(s->matched, *name))) {
            return fail(error, TW_INVALID, "there is no tensor \"%s\"", *name);
        }
    }
    return TW_OK;
}

void selection_close(tensor_selection *s)
{
    json_decref(s->matched);
    buffer_free(&s->patterns);
    *s = (tensor_selection){0};
}
