/* The kinds of run, and what is known of a metric from its name. */
#pragma once

#include "base/base.h"

#define METRIC_GOODPUT "goodput_tokens_per_s"
#define METRIC_THROUGHPUT "output_tokens_per_s"

/* What made a run. A contract has a section for each. */
typedef struct run_kind {
    const char *name;
    const char
        *settings;       /* that it always has, so that a contract can be checked with no records */
    bool own_metrics;    /* their names are free, and a draft gives each a limit */
    bool may_lack_model; /* its tool does not always name the GPU */
} run_kind;

#define RUN_KINDS 10
extern const run_kind run_kinds[RUN_KINDS];

/* Case and punctuation are free. NULL for any other name. */
const run_kind *run_kind_find(slice name);

/* One that `mark` or `replay` writes, or an importer. */
typedef struct known_metric {
    const char *name;
    const char *kind;
    bool headline;        /* reports give it in full */
    bool drafted;         /* drafts give it a limit */
    const char *in_words; /* for a sentence, or NULL */
} known_metric;

#define KNOWN_METRICS 32
extern const known_metric known_metrics[KNOWN_METRICS];

/* Case and punctuation are free. NULL for any other name. */
const known_metric *metric_find(const char *name);

/* Such as "FP16 speed (fp16_tflops)", for a reader who does not know the name. */
const char *metric_in_words(const char *name);

bool metric_is_of(const char *name, const char *kind);

typedef enum metric_sense {
    SENSE_UNKNOWN,
    SENSE_MORE,
    SENSE_LESS,
} metric_sense;

/* Which way is better, by the unit in the name. */
metric_sense metric_sense_of(const char *name);

/* Whether each word of `wanted` is a word of `name`: "h100 sxm" is in "NVIDIA H100 80GB SXM". */
bool has_words(const char *name, const char *wanted);

/* The same for a GPU's name, where a MIG slice answers only to words that say MIG, or to none. */
bool hardware_is(const char *name, const char *wanted);
