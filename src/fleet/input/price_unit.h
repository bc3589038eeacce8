/* The unit of a price, from the words around its number and above it. */
#pragma once

#include "base/base.h"

typedef enum price_basis {
    BASIS_UNKNOWN,
    BASIS_GPU,
    BASIS_NODE,
} price_basis;

/* Zero is one of which nothing is known. */
typedef struct price_unit {
    bool in_dollars;
    double hours; /* that the price pays for, or 0 */
    price_basis basis;
} price_unit;

/* Adds what a text like "USD per node-hour" says. Returns what is wrong with it, or NULL. A heading
 * may have other words too. */
const char *price_unit_add(price_unit *unit, slice text, bool is_heading);
