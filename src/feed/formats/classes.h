/* Judges a dataset's class folders, and notes labels that its user would not expect. */
#pragma once

#include "feed/formats/samples.h"

/* `unused_folders` has the terminated names, perhaps repeated, of first folders that may be classes
 * and hold something that was left out. */
tw_status classes_review(samples *s, bool expects_labels, slice unused_folders, tw_error *error);
