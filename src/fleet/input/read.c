#include "fleet/input/read.h"

#include "fleet/input/records.h"
#include "fleet/input/table.h"
#include "fleet/warnings.h"
#include "record/inputs.h"

/* The kinds of input. A file goes to the first that recognises it, or else to the last. */
static const struct input_format {
    bool (*recognises)(FILE *file, const char *name);
    tw_status (*read)(fleet *f, FILE *file, tw_error *error);
} formats[] = {
    {input_has_records, fleet_read_records},
    {NULL, fleet_read_table},
};

static tw_status read_input(void *context, FILE *file, const char *name, tw_error *error)
{
    fleet *f = context;
    const struct input_format *format = formats;
    while (format->recognises && !format->recognises(file, name)) {
        format++;
    }
    f->source = name;
    return format->read(f, file, error);
}

static void pass_over(void *context, const char *name)
{
    fleet_warn(context, "passed_over", "Files not named *.jsonl, left out", "%s", name);
}

tw_status fleet_read(fleet *f, const char *address, tw_error *error)
{
    return inputs_visit(address, f->options.store, &(input_visitor){read_input, pass_over, f},
                        error);
}
