/* Cuts the power at every call of seeded workloads, and checks what is left against the model.
 *
 * usage: power_cuts POINTS [FIRST_SEED [PATTERN]]
 *
 * Seeds from 1000000 on run the workload of history.h.
 * With PATTERN, syncs of the paths that match it do nothing, which the check must notice. */
#include "base/io.h"
#include "disk.h"
#include "history.h"
#include "store/maintenance/compact.h"
#include "store/read/list.h"
#include "workload.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define IMAGE "image"
#define GO_ON_EVERY 8

static char work[] = "/dev/shm/tensorwell-power-XXXXXX";

typedef struct survey {
    tw_store *store;
    value found[KEYS];
} survey;

static tw_status read_page(void *context, page *p, tw_error *error)
{
    survey *s = context;
    for (const object *o = p->objects; o < p->objects + p->count; o++) {
        if (!slice_is(p->bucket, "later")) {
            value *v = &s->found[*o->key.data - '0'];
            v->present = true;
            TRY(read_extents(s->store, o->extents, &v->bytes, error));
        }
    }
    return TW_OK;
}

static tw_status judge(tw_store *store, size_t time, tw_error *error)
{
    survey s = {store};
    for (size_t key = FIRST_FILE; key < KEYS; key++) {
        char path[32];
        snprintf(path, sizeof path, IMAGE FILES_FOLDER "/%zu", key);
        s.found[key].present = io_read_file(AT_FDCWD, path, &s.found[key].bytes) == 0;
    }
    tw_status status = list_all_pages(store, read_page, &s, error);
    const char *flaw = status == TW_OK ? model_judge(time, s.found) : NULL;
    values_free(s.found);
    return flaw ? fail(error, TW_CORRUPT, "%s", flaw) : status;
}

/* The store takes writes and a compaction, with no clean-up. */
static tw_status go_on(tw_store *store, size_t time, tw_error *error)
{
    tw_writer *writer = NULL;
    TRY(tw_writer_open(store, &writer, error));
    tw_status status = tw_put(writer, "tw://later/a", "a", 1, error);
    status = status == TW_OK ? tw_commit(writer, error) : status;
    tw_writer_close(writer);
    TRY(status);
    TRY(store_compact(store, COMPACT_THOROUGH_PERCENT, &(task){0}, &(compact_result){0}, error));
    return judge(store, time, error);
}

static tw_status check_image(size_t time, bool goes_on, tw_error *error)
{
    tw_store *store = NULL;
    TRY(open_small_store(IMAGE STORE_FOLDER, &store, error));
    tw_status status = judge(store, time, error);
    status = status == TW_OK && goes_on ? go_on(store, time, error) : status;
    tw_store_close(store);
    return status;
}

static void clean_up(void)
{
    disk_stop();
    remove_tree(work);
}

int main(int count, char **words)
{
    if (count < 2 || !mkdtemp(work) || chdir(work) != 0 || atexit(clean_up) != 0) {
        return 2;
    }
    size_t wanted = strtoul(words[1], NULL, 10);
    size_t seed = count > 2 ? strtoul(words[2], NULL, 10) : 0;
    disk_fault.ignored_syncs = count > 3 ? words[3] : NULL;
    size_t points = 0;
    for (; points < wanted; seed++) {
        model_clear();
        disk_start();
        bool of_history = seed >= HISTORY_SEEDS;
        (of_history ? history_run : workload_run)(seed);
        disk_stop();
        uint64_t random = seed;
        for (size_t time = 0, call = 0; disk_advance(&time, &random); call++, points++) {
            tw_error error;
            disk_write_image(IMAGE, &random);
            bool goes_on = draw(&random, GO_ON_EVERY) == 0;
            if ((of_history ? history_check(IMAGE, time, goes_on, &error)
                            : check_image(time, goes_on, &error)) != TW_OK) {
                printf("FAILED: seed %zu, call %zu, attempt %zu: %s\n", seed, call, time / 2,
                       error.message);
                return 1;
            }
        }
    }
    printf("%zu power cuts, up to seed %zu: nothing lost, returned or partial\n", points, seed - 1);
    return 0;
}
