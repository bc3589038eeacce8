/* Judges a dataset's class folders, and notes labels that its user would not expect. */
#pragma once

#include "feed/formats/samples.h"

/* Whether the first and the last object lie in different second folders. */
tw_status classes_have_subfolders(const dataset *d, bool *found, tw_error *error);

/* `unused_folders` has the terminated names, perhaps repeated, of first folders that may be classes
 * and hold something that was left out. */
tw_status classes_review(samples *s, bool expects_labels, slice unused_folders, tw_error *error);
