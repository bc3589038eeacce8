/* Choosing between a listing and a manifest.
 *
 * A host keeps a manifest of each large folder of a store, which holds while the folder's stamp is
 * the same. A prefix on a server has no such stamp. So its manifest serves only the ranks of the
 * job that has listed it, unless the user has given it an address. One process of a host builds a
 * manifest, and the others wait for it. */
#pragma once

#include "feed/formats/samples.h"

/* As selection_make. */
tw_status selection_find(samples *s, const samples_request *request, const name_filter *filter,
                         tw_error *error);
