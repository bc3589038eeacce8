#include "feed/formats/labels.h"

#include "feed/formats/names.h"

#include <stdlib.h>

#define GUIDE_ENTRIES_PER_RUN 16
#define GUIDE_STRIDE_MIN 16
#define GUIDE_ENTRIES_ENOUGH 262144

static const char *name_of(const labels *l, size_t run)
{
    return l->names.data + BUFFER_ITEMS(l->starts, size_t)[run];
}

static bool continues_run(const labels *l, slice name)
{
    size_t size = l->folder_size;
    if (size == 0) {
        return l->samples > 0 && name_folder(name).size == 0;
    }
    return name.size > size && name.data[size] == '/' &&
           memcmp(name.data, l->names.data + l->names.size - size - 1, size) == 0;
}

tw_status labels_add(labels *l, slice name, tw_error *error)
{
    if (continues_run(l, name)) {
        l->samples++;
        return TW_OK;
    }
    slice folder = name_folder(name);
    buffer_append(&l->runs, &(label_run){l->samples, LABEL_NO_FOLDER}, sizeof(label_run));
    buffer_append(&l->starts, &l->names.size, sizeof(size_t));
    buffer_append(&l->names, folder.data, folder.size);
    buffer_append(&l->names, "", 1);
    l->folder_size = folder.size;
    l->samples++;
    return l->runs.failed || l->starts.failed || l->names.failed ? fail_memory(error) : TW_OK;
}

void labels_keep_used(labels *l, const uint64_t *objects, size_t stride, size_t count)
{
    label_run *runs = BUFFER_ITEMS(l->runs, label_run);
    size_t run_count = BUFFER_COUNT(l->runs, label_run);
    for (size_t run = 0, sample = 0; run < run_count; run++) {
        uint64_t end = run + 1 < run_count ? runs[run + 1].first : l->samples;
        size_t first = sample;
        while (sample < count && objects[sample * stride] < end) {
            sample++;
        }
        runs[run].label = sample > first ? LABEL_NO_FOLDER : LABEL_UNUSED;
    }
}

static int compare_runs(const void *a, const void *b, void *context)
{
    return strcmp(name_of(context, *(const uint32_t *)a), name_of(context, *(const uint32_t *)b));
}

static tw_status make_guide(labels *l, size_t runs, tw_error *error)
{
    uint64_t wanted = clamp(GUIDE_ENTRIES_ENOUGH, runs, runs * GUIDE_ENTRIES_PER_RUN);
    uint64_t stride = MAX(l->samples / wanted, GUIDE_STRIDE_MIN);
    l->guide_shift = (unsigned)(63 - __builtin_clzll(stride));
    size_t entries = ((l->samples - 1) >> l->guide_shift) + (size_t)1;
    l->guide = calloc(entries, sizeof *l->guide);
    buffer_append(&l->runs, &(label_run){l->samples, LABEL_UNUSED}, sizeof(label_run));
    if (!l->guide || l->runs.failed) {
        return fail_memory(error);
    }
    uint32_t run = 0;
    for (size_t i = 0; i < entries; i++) {
        while (BUFFER_ITEMS(l->runs, label_run)[run + 1].first <= i << l->guide_shift) {
            run++;
        }
        l->guide[i] = run;
    }
    return TW_OK;
}

tw_status labels_finish(labels *l, tw_error *error)
{
    /* Name order is not key order: "a" comes before "a-b", but "a/" after "a-b/". */
    size_t runs = BUFFER_COUNT(l->runs, label_run);
    uint32_t *sorted = runs < INT32_MAX ? calloc(runs + 1, sizeof *sorted) : NULL;
    if (!sorted) {
        return fail_memory(error);
    }
    for (uint32_t i = 0; i < runs; i++) {
        sorted[i] = i;
    }
    qsort_r(sorted, runs, sizeof *sorted, compare_runs, l);
    for (size_t i = 0; i < runs; i++) {
        label_run *run = &BUFFER_ITEMS(l->runs, label_run)[sorted[i]];
        if (name_of(l, sorted[i])[0] && run->label != LABEL_UNUSED) {
            run->label = (int32_t)l->folders++;
            buffer_append(&l->classes, &BUFFER_ITEMS(l->starts, size_t)[sorted[i]], sizeof(size_t));
        }
    }
    free(sorted);
    buffer_free(&l->starts);
    if (l->classes.failed) {
        return fail_memory(error);
    }
    return runs > 0 ? make_guide(l, runs, error) : TW_OK;
}

void labels_write(const labels *l, buffer *root)
{
    buffer_put_varint(root, l->folders);
    for (uint32_t i = 0; i < l->folders; i++) {
        buffer_put_slice(root, slice_of(labels_name(l, i)));
    }
    const label_run *runs = BUFFER_ITEMS(l->runs, label_run);
    size_t count = BUFFER_COUNT(l->runs, label_run) - 1;
    buffer_put_varint(root, count);
    for (size_t i = 0; i < count; i++) {
        buffer_put_varint(root, runs[i + 1].first - runs[i].first);
        buffer_put_varint(root, (uint64_t)(runs[i].label - LABEL_UNUSED));
    }
}

tw_status labels_read(labels *l, cursor *root, tw_error *error)
{
    uint64_t folders = cursor_varint(root);
    for (; !root->failed && l->folders < MIN(folders, INT32_MAX); l->folders++) {
        buffer_append(&l->classes, &l->names.size, sizeof(size_t));
        buffer_add(&l->names, cursor_slice(root));
        buffer_add_byte(&l->names, '\0');
    }
    uint64_t runs = cursor_varint(root);
    root->failed |= runs == 0 || runs >= INT32_MAX;
    for (uint64_t i = 0; !root->failed && i < runs; i++) {
        uint64_t count = cursor_varint(root);
        uint64_t label = cursor_varint(root);
        root->failed |= count == 0 || count > DATASET_SAMPLES_MAX - l->samples ||
                        label >= l->folders + (uint64_t)-LABEL_UNUSED;
        label_run run = {l->samples, (int32_t)((int64_t)(uint32_t)label + LABEL_UNUSED)};
        buffer_append(&l->runs, &run, sizeof run);
        l->samples += count;
    }
    if (l->classes.failed || l->names.failed || l->runs.failed) {
        return fail_memory(error);
    }
    return root->failed ? TW_OK : make_guide(l, runs, error);
}

void labels_free(labels *l)
{
    free(l->guide);
    buffer_free(&l->runs);
    buffer_free(&l->names);
    buffer_free(&l->classes);
    buffer_free(&l->starts);
}
