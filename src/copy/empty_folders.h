/* A store has no folders, so an import leaves out those without a file. If one was a class, the
 * later classes get other numbers than they have in another split, so the user is told. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Starts as zeros. Folders and files may come in any order, and paths have no '/' at either end. */
typedef struct empty_folders {
    buffer folders;     /* their paths, each terminated */
    buffer used;        /* a uint64_t digest of each folder with something in it */
    buffer last_parent; /* of the latest path, which its neighbours share */
} empty_folders;

void empty_folders_add_folder(empty_folders *e, slice path);
void empty_folders_add_file(empty_folders *e, slice path);

/* Returns whether there is something to say, and then fills in `note`. It frees `e`. */
bool empty_folders_finish(empty_folders *e, tw_error *note);
