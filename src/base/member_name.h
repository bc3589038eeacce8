/* The names of an archive's members. */
#pragma once

#include "base/buffer.h"

/* Without the "./" or "/" that tar puts before it. */
slice member_name_trim(slice name);

/* Replaces `name` with a zip member's name as it was meant. One that is not UTF-8 is in the
 * format's default, code page 437, and Windows programs separate folders with backslashes. */
void member_name_of_zip(slice stored, buffer *name);
