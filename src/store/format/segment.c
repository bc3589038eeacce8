#include "store/format/segment.h"

#include "base/crc32c.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

#define FRAME_DATA_ALIGN 128

uint32_t header_crc(const void *header)
{
    return crc32c(header, offsetof(frame_header, crc));
}

uint64_t frame_after(uint64_t end)
{
    return align_up(end + sizeof(frame_header), FRAME_DATA_ALIGN) - sizeof(frame_header);
}

void segment_path(uint32_t id, char path[SEGMENT_PATH_BYTES])
{
    snprintf(path, SEGMENT_PATH_BYTES, SEGMENTS_NAME "/%010" PRIu32 ".seg", id);
}

uint32_t segment_id_of_name(const char *name)
{
    char path[SEGMENT_PATH_BYTES];
    uint32_t id = (uint32_t)strtoul(name, NULL, 10);
    segment_path(id, path);
    return strcmp(path + sizeof SEGMENTS_NAME, name) == 0 ? id : 0;
}

int segment_id_compare(const void *a, const void *b)
{
    uint32_t left = *(const uint32_t *)a;
    uint32_t right = *(const uint32_t *)b;
    return (left > right) - (left < right);
}

void segment_ids_sort(buffer *ids)
{
    if (ids->size > 0) {
        qsort(ids->data, BUFFER_COUNT(*ids, uint32_t), sizeof(uint32_t), segment_id_compare);
    }
}

void *segment_find(const buffer *list, size_t item_size, uint32_t id)
{
    size_t count = list->size / item_size;
    return count > 0 ? bsearch(&id, list->data, count, item_size, segment_id_compare) : NULL;
}
