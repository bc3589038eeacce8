/* What can be wrong with a GPU, whatever its speed. */
#pragma once

#include "base/base.h"

/* In the order of `health_problems`, the gravest first. */
typedef enum health_kind {
    HEALTH_WRONG_RESULT,
    HEALTH_REMAP_FAILED,
    HEALTH_FAILED,
    HEALTH_FP8_MISMATCH,
    HEALTH_ECC_UNCORRECTED,
    HEALTH_REMAP_PENDING,
    HEALTH_XID,
    HEALTH_NVLINK_ERRORS,
    HEALTH_BRAKED,
    HEALTH_HOT,
    HEALTH_INCOMPLETE,
    HEALTH_PCIE_REPLAYS,
    HEALTH_ECC_CORRECTED,
    HEALTH_ECC_OFF,
    HEALTH_POWER_LOWERED,
    HEALTH_CLOCKS_SET,
    HEALTH_TOOL_WARNING,
    HEALTH_COUNT,
} health_kind;

typedef uint32_t health_set;
#define HEALTH_BIT(kind) ((health_set)1 << (kind))

/* No later run clears these, and no contract allows them. */
#define HEALTH_LASTING (HEALTH_BIT(HEALTH_WRONG_RESULT) | HEALTH_BIT(HEALTH_REMAP_FAILED))

/* A fault condemns a GPU. These are the faults unless a contract says otherwise. */
#define HEALTH_FAULTS (HEALTH_BIT(HEALTH_INCOMPLETE) - 1)

typedef struct health_problem {
    const char *word;      /* in a record's `details.health`, and in a contract */
    const char *predicate; /* follows the GPU's name in a sentence */
} health_problem;

extern const health_problem health_problems[HEALTH_COUNT];

/* 0 for any other word. */
health_set health_named(slice word);
