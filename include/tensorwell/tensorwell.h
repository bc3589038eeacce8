/* Tensorwell: an object store for AI data, and a path from it to GPU memory and back.
 * Include this header, which includes the others. What it says here holds for all of them.
 *
 * Addresses   `tw://bucket/key` names objects in a store, and `s3://bucket/key` objects on S3,
 *             configured as AWS's tools are. `hf://`, `https://` and `http://` addresses can be
 *             read, and so can those of a tw_protocol. Anything else is a path to plain files.
 * Errors      A call that can fail returns a status and describes the failure in `error`, which
 *             may be NULL.
 * Options     Option structs start with their own size, so that they can grow. Zero is every
 *             field's default, and so is a NULL pointer to the struct:
 *                 tw_loader_options options = {.struct_size = sizeof options, .batch_size = 64};
 * Threads     A store may be shared by threads. Every other handle is for one thread at a time,
 *             except where a function says otherwise.
 * fork        A program may fork at any time. The child opens handles of its own: those that it
 *             inherits fail with TW_INVALID, and closing them does not disturb the parent.
 */
#ifndef TENSORWELL_H
#define TENSORWELL_H

#include "common.h"
#include "decoders.h"
#include "loader.h"
#include "source.h"
#include "store.h"
#include "tensors.h"
#include "transfer.h"

#endif
