/* The output of other tools, as runs. A tool is a file in this folder, and an entry in `tools`. */
#pragma once

#include "fleet/input/runs.h"

#define LOG_MAX_BYTES (256 * MIB)

typedef struct tool_log tool_log;

typedef struct tool {
    const char *kind; /* of its runs */
    bool (*recognises)(slice head);
    tw_status (*read)(tool_log *log, tw_error *error);
} tool;

extern const tool nccl_tool, nvbandwidth_tool, dcgm_tool, gpu_burn_tool, superbench_tool, vllm_tool,
    nvidia_smi_tool;

/* The one that wrote a file that starts so, or NULL. */
const tool *tool_find(slice head);

/* Whether a file's name is that of a log. */
bool tool_may_have_written(const char *name);

/* Errors name the file and the line. */
tw_status tool_read(fleet *f, const tool *writer, FILE *file, tw_error *error);

/* Once all inputs are read: adds a run for each host of the tests between hosts. */
tw_status collectives_settle(fleet *f, tw_error *error);
