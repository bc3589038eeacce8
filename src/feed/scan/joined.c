#include "feed/scan/joined.h"

#include "feed/scan/classes.h"

#include <stdlib.h>

tw_status joined_add_field(joined_table *j, field f, tw_error *error)
{
    buffer names = {0};
    if (f.kind == TW_KIND_TEXT && field_is_label(&f)) {
        classes_collect(j->values, schema_count(&j->schema), &names);
        f.classes = buffer_slice(&names);
    }
    tw_status status = names.failed ? fail_memory(error) : schema_add(&j->schema, &f, error);
    buffer_free(&names);
    return status;
}

void joined_free(joined_table *j)
{
    if (j) {
        schema_free(&j->schema);
        rows_release(j->values);
        free(j->matches);
        free(j);
    }
}
