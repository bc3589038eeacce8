/* The operands of mark's products, and the check of the result. All on the host. */
#pragma once

#include "base/error.h"
#include "measure/mark/options.h"

#define HALF_VALUES 65536

/* Set the first two fields, then start it. */
typedef struct matrices {
    unsigned side;
    bool bfloat;

    float value_of[HALF_VALUES];
    uint16_t normal[HALF_VALUES]; /* draws from N(0, 1), which every element picks from */

    /* Freivalds' check: product × signs must equal left × (right × signs). */
    double signs[MARK_SIDE_MAX];
    double inner[MARK_SIDE_MAX];
    double expected[MARK_SIDE_MAX];
    double found[MARK_SIDE_MAX];
} matrices;

void matrices_start(matrices *m);
void matrices_fill(const matrices *m, uint64_t seed, uint16_t *matrix);

/* Give these the matrices as read back from the GPU, in this order. Each fails with TW_CORRUPT.
 * Operands that are not normal fail, as zeros draw less power and so inflate the rate. */
tw_status matrices_check_right(matrices *m, const uint16_t *right, tw_error *error);
tw_status matrices_check_left(matrices *m, const uint16_t *left, tw_error *error);

/* `*worst` is the largest error, as a share of what rounding allows. */
tw_status matrices_check_product(matrices *m, const uint16_t *product, double *worst,
                                 tw_error *error);
