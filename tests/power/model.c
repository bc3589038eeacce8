#include "model.h"

#include "disk.h"

#include <stdio.h>
#include <stdlib.h>

#define ATTEMPTS_MAX 1024

/* The first is the empty disk. Number i is under way at the time 2i, and over from 2i + 1 on. */
static attempt attempts[ATTEMPTS_MAX];
static size_t count;

void values_free(value values[KEYS])
{
    for (size_t key = 0; key < KEYS; key++) {
        buffer_free(&values[key].bytes);
    }
}

void model_clear(void)
{
    while (count > 0) {
        values_free(attempts[--count].values);
    }
    memset(model_begin()->touches, true, KEYS);
    model_end(true);
}

attempt *model_begin(void)
{
    if (count == ATTEMPTS_MAX) {
        abort();
    }
    disk_time = 2 * count;
    attempts[count] = (attempt){0};
    return &attempts[count++];
}

void model_end(bool acknowledged)
{
    attempts[count - 1].acknowledged = acknowledged;
    disk_time++;
}

static bool wrote(size_t number, size_t key, const value *found)
{
    const value *own = &attempts[number].values[key];
    return attempts[number].touches[key] && own->present == found->present &&
           slice_equal(buffer_slice(&own->bytes), buffer_slice(&found->bytes));
}

static bool binds(size_t number, size_t key, size_t time)
{
    return attempts[number].touches[key] && attempts[number].acknowledged && 2 * number < time;
}

const char *model_judge(size_t time, const value found[KEYS])
{
    static char text[128];
    size_t latest[KEYS]; /* of the attempts that explain it */
    for (size_t key = 0; key < KEYS; key++) {
        size_t *number = &latest[key];
        for (*number = time / 2; !wrote(*number, key, &found[key]); --*number) {
            if (binds(*number, key, time)) {
                snprintf(text, sizeof text, "key %zu: %s after attempt %zu", key,
                         !found[key].present                     ? "lost"
                         : attempts[*number].values[key].present ? "stale or partial"
                                                                 : "back from the dead",
                         *number);
                return text;
            }
        }
    }
    for (size_t key = 0; key < KEYS; key++) {
        /* Only bytes of some length tell for sure which attempt wrote them. */
        for (size_t other = 0; found[key].bytes.size >= sizeof(uint64_t) && other < KEYS; other++) {
            if (attempts[latest[key]].touches[other] && latest[other] < latest[key]) {
                snprintf(text, sizeof text, "attempt %zu shows in part", latest[key]);
                return text;
            }
        }
    }
    return NULL;
}
