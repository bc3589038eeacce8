#include "fleet/input/read.h"

#include "fleet/input/records.h"
#include "fleet/input/table.h"
#include "fleet/input/tools.h"
#include "fleet/warnings.h"
#include "record/inputs.h"

#include <errno.h>

/* A log's first line may come after much from mpirun and NCCL_DEBUG. */
#define HEAD_BYTES MIB

typedef struct reading_of {
    fleet *fleet;
    const char *address;
} reading_of;

/* A file whose head was read to recognise it, and is given again. It may be a pipe. */
typedef struct rewound {
    slice head;
    FILE *rest;
} rewound;

static ssize_t read_rewound(void *context, char *data, size_t size)
{
    rewound *r = context;
    if (r->head.size == 0) {
        size = fread(data, 1, size, r->rest);
        return ferror(r->rest) ? -1 : (ssize_t)size;
    }
    size = MIN(size, r->head.size);
    memcpy(data, r->head.data, size);
    r->head = slice_from(r->head, size);
    return (ssize_t)size;
}

static void pass_over(void *context, const char *name)
{
    fleet_warn(((reading_of *)context)->fleet, "passed_over",
               "Files not named *.jsonl that are no tool's log, left out", "%s", name);
}

static tw_status read_recognised(reading_of *r, slice head, FILE *file, tw_error *error)
{
    fleet *f = r->fleet;
    const tool *writer = tool_find(head);
    bool named = strcmp(r->address, "-") == 0 || strcmp(r->address, f->source) == 0;
    if (writer) {
        return tool_read(f, writer, file, error);
    }
    if (!input_is_named_as_records(slice_of(f->source)) && tool_may_have_written(f->source) &&
        (!named || head.size == 0)) {
        f->line = 1;
        fleet_warn_unread(f, "unknown_log", "Logs that are empty or of no known tool, left out");
        return TW_OK;
    }
    if (!named && !input_is_named_as_records(slice_of(f->source))) {
        pass_over(r, f->source);
        return TW_OK;
    }
    return input_has_records(file, f->source) ? fleet_read_records(f, file, error)
                                              : fleet_read_table(f, file, error);
}

static tw_status read_input(void *context, FILE *file, const char *name, tw_error *error)
{
    reading_of *r = context;
    buffer head = {0};
    if (!buffer_reserve(&head, HEAD_BYTES)) {
        return fail_memory(error);
    }
    r->fleet->source = name;
    head.size = fread(head.data, 1, HEAD_BYTES, file);
    tw_status status = ferror(file) ? fail_errno(error, errno, "%s", name) : TW_OK;
    rewound whole = {buffer_slice(&head), file};
    FILE *again = fopencookie(&whole, "r", (cookie_io_functions_t){.read = read_rewound});
    if (status == TW_OK) {
        status = again ? read_recognised(r, whole.head, again, error) : fail_memory(error);
    }
    if (again) {
        fclose(again);
    }
    buffer_free(&head);
    return status;
}

tw_status fleet_read(fleet *f, const char *address, tw_error *error)
{
    reading_of r = {f, address};
    return inputs_visit(address, f->options.store, &(input_visitor){read_input, pass_over, &r},
                        error);
}
