/* A dataset of arrays as NumPy can write them, seen as .npy files that a batch can take as they
 * are.
 *
 * An array may be big-endian, in Fortran's order (as pandas makes them), or the only one in an
 * .npz. The view is a remote dataset, whose `fetch` reads the real one and converts. So every
 * order, every path to a GPU and the saved states work as they do for any other. */
#pragma once

#include "feed/formats/samples.h"

/* Looks at the headers of up to `most` samples' .npy files, spread evenly, and says whether any
 * needs converting. One that cannot be read fails its batch later. The samples' reader must be
 * open. */
bool converted_is_needed(samples *s, uint64_t most);

/* Replaces the samples' dataset with its view, which then owns it. */
tw_status converted_open(samples *s, tw_error *error);

/* Tells the view that many samples will be cut from each object. */
void converted_keep_arrays(samples *s);
