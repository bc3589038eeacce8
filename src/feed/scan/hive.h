/* Hive's partition folders, such as lang=en/, in which Spark and pandas keep a column's values. */
#pragma once

#include "feed/scan/joined.h"
#include "feed/scan/table.h"

/* Makes a field of each name in such folders, unless the files have that field themselves. Its type
 * is pyarrow's: int32 if all its values are, and else text. `found` starts as zeros, and gets a row
 * for each file if there is any field. */
tw_status hive_find_fields(const scan_table *t, joined_table *found, tw_error *error);
