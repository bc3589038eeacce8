#include "store/write/staged.h"

void staged_add(buffer *staged, const staged_change *change)
{
    buffer_put_slice(staged, change->name.bucket);
    buffer_put_slice(staged, change->name.key);
    buffer_put_slice(staged, change->record);
    buffer_put_slice(staged, change->expected);
}

bool staged_next(cursor *staged, staged_change *change)
{
    bool more = staged->rest.size > 0;
    change->name.bucket = cursor_slice(staged);
    change->name.key = cursor_slice(staged);
    change->record = cursor_slice(staged);
    change->expected = cursor_slice(staged);
    return more;
}
