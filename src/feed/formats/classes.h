/* Judges a dataset's class folders, and notes labels that its user would not expect. */
#pragma once

#include "feed/formats/labels.h"
#include "feed/formats/notes.h"
#include "source/dataset.h"

typedef struct class_survey {
    const labels *labels;
    const dataset *dataset;
    bool has_fields;
    bool has_images;

    /* Terminated names of first folders that hold something which was left out, perhaps repeated:
     * those where the glob left out a possible sample, and all. */
    slice narrowed_folders;
    slice other_folders;
} class_survey;

tw_status classes_review(const class_survey *survey, notes *n, tw_error *error);
