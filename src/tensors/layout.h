/* Which of a folder's files are the model, by their names.
 *
 * A name has a stem, and may have a variant and a shard's number. The hubs spell them in these
 * ways: model.fp16.safetensors                   model.safetensors.index.fp16.json
 *     model.fp16-00001-of-00002.safetensors    model.safetensors.fp16.index.json
 *     model-00001-of-00002.fp16.safetensors    model.fp16.safetensors.index.json
 *
 * Other variants than the wanted one are put aside. Then the first rule that fits decides, the
 * first two as in Hugging Face's libraries: the file of a usual stem; that stem's index; the only
 * index; all the files. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

#include <jansson.h>

#define FILE_SUFFIX ".safetensors"

/* The stems of transformers and of diffusers, and then NULL. */
extern const char *const layout_usual_stems[];

bool layout_ends_with(slice name, const char *suffix);

/* Whether it is a safetensors file or an index. */
bool layout_takes(slice name);

typedef struct layout {
    const char *index; /* or NULL */
    buffer files;      /* without an index: of const char * */
    bool takes_all;    /* nothing but their numbering says that none is missing */
} layout;

/* `names` has the names that layout_takes as its keys, and the result points into it. `variant` is
 * NULL for the plain weights. The caller frees `files`. */
tw_status layout_choose(json_t *names, const char *variant, layout *chosen, tw_error *error);

/* A name like model-00002-of-00004.safetensors needs its neighbours. Gives a missing one's name. */
bool layout_lacks_neighbour(const json_t *names, const char *name, char missing[TW_KEY_BYTES]);
