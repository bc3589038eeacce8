/* What the importers share: lines, words, and a way to add a run. */
#pragma once

#include "fleet/input/runs.h"
#include "fleet/warnings.h"
#include "record/cell.h"

#define LOG_GPUS_MAX 128
#define LOG_NAME_BYTES 256

typedef struct tool_log tool_log;

typedef struct tool {
    const char *kind; /* of its runs */
    bool (*recognises)(slice head);
    tw_status (*read)(tool_log *log, tw_error *error);
} tool;

/* Each is defined in its own file. */
extern const tool nccl_tool, nvbandwidth_tool, dcgm_tool, gpu_burn_tool, superbench_tool, vllm_tool,
    nvidia_smi_tool;

/* A short text by value. Longer ones are cut. */
typedef struct log_name {
    char text[LOG_NAME_BYTES];
} log_name;

struct tool_log {
    fleet *fleet; /* whose `line` is that in hand */
    const tool *tool;
    slice text;
    slice rest;
    log_name host;    /* from the file's name, unless the importer knows better */
    json_t *settings; /* of the next run: name to text */
};

/* What a log says of one GPU, or of a whole host. */
typedef struct log_run {
    int number; /* of the GPU, or -1 for the host */
    log_name uuid, model, cause;
    run_state state;
    health_set health;
    bool has_partners;
    double partner_figure;
} log_run;

log_name log_name_of(slice text);

/* The next line, trimmed. A carriage return ends one too, but is not counted. */
bool log_line(tool_log *log, slice *line);

/* Takes the next word off a line. Empty at its end. */
slice log_word(slice *line);

/* NAN if the text is no number. */
double log_number(slice text);

bool log_has(slice text, const char *part);

/* What follows the first `part`, trimmed; empty if there is none. */
slice log_after(slice text, const char *part);

/* Takes the next JSON value off the log. NULL at its end, and after a warning if it is cut off. */
json_t *log_json(tool_log *log);

void log_set(tool_log *log, const char *setting, const char *format, ...) PRINTF_LIKE(3);

/* Warns that the log ends too soon, and puts the run in doubt unless it has failed. */
void log_cut_off(tool_log *log, log_run *r);

/* Raises the run's state, and keeps the first cause of the gravest. */
void log_blame(log_run *r, run_state state, slice cause);

/* Fails with a message that this may be a version of the tool that we do not know. */
tw_status log_fail_unknown(const tool_log *log, slice what, tw_error *error);

/* Clears `*added` if the options leave the run out. Else its values may follow. */
tw_status log_add_run(tool_log *log, const log_run *r, bool *added, tw_error *error);

/* The same, with one value, which may be NAN. */
tw_status log_add_result(tool_log *log, const log_run *r, const char *metric, double value,
                         tw_error *error);
