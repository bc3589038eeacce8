#include "fleet/input/tools.h"

#include <errno.h>
#include <inttypes.h>

static const tool *const tools[] = {&superbench_tool,  &vllm_tool, &dcgm_tool,
                                    &nvbandwidth_tool, &nccl_tool, &gpu_burn_tool,
                                    &nvidia_smi_tool};

/* Words in a file's name that are not part of its host's, the longest first. */
static const char *const tool_words[] = {
    "nvbandwidth", "nvidia-smi", "nvidia_smi", "gpu-burn", "gpu_burn", "gpuburn",
    "results",     "result",     "output",     "dcgmi",    "dcgm",     "diag",
    "burn",        "nccl",       "vllm",       "bench",    "serve",    "smi"};

const tool *tool_find(slice head)
{
    if (log_has((slice){head.data, MIN(head.size, KIB)}, "\"tensorwell_record\"")) {
        return NULL;
    }
    for (size_t i = 0; i < COUNT_OF(tools); i++) {
        if (tools[i]->recognises(head)) {
            return tools[i];
        }
    }
    return NULL;
}

static bool is_separator(char byte)
{
    return byte == '.' || byte == '-' || byte == '_';
}

/* Takes a tool's word off either end of a name. */
static bool strip_tool_word(slice *name)
{
    for (size_t i = 0; i < COUNT_OF(tool_words); i++) {
        size_t size = strlen(tool_words[i]);
        if (text_matches(*name, tool_words[i])) {
            name->size = 0;
            return true;
        }
        if (name->size <= size) {
            continue;
        }
        if (is_separator(name->data[size]) &&
            text_matches((slice){name->data, size}, tool_words[i])) {
            *name = slice_from(*name, size + 1);
            return true;
        }
        if (is_separator(name->data[name->size - size - 1]) &&
            text_matches(slice_from(*name, name->size - size), tool_words[i])) {
            name->size -= size + 1;
            return true;
        }
    }
    return false;
}

static slice stem_of(const char *path)
{
    const char *name = basename(path);
    const char *dot = strrchr(name, '.');
    return (slice){name, dot && dot != name ? (size_t)(dot - name) : strlen(name)};
}

bool tool_may_have_written(const char *name)
{
    return slice_ends_with(slice_of(name), slice_of(".log")) ||
           strcasestr(basename(name), "dcgm") || strcasestr(basename(name), "nccl") ||
           strcasestr(basename(name), "burn") || strcasestr(basename(name), "nvbandwidth");
}

/* "node7.dcgm.log", "dcgm-node7.log" and "node7/dcgm.log" are all of node7. */
static log_name host_of(const char *path)
{
    slice name = stem_of(path);
    while (strip_tool_word(&name)) {
    }
    for (slice rest = {path, (size_t)(basename(path) - path)}; name.size == 0 && rest.size > 0;) {
        slice folder = text_cut(&rest, '/');
        name = rest.size == 0 && !slice_is(folder, ".") ? folder : name;
    }
    return log_name_of(name.size > 0 ? name : stem_of(path));
}

static tw_status read_whole(FILE *file, buffer *text, tw_error *error)
{
    while (!feof(file)) {
        if (text->size > LOG_MAX_BYTES) {
            return fail(error, TW_INVALID, "the log is over %d MiB", (int)(LOG_MAX_BYTES / MIB));
        }
        if (!buffer_reserve(text, 64 * KIB)) {
            return fail_memory(error);
        }
        text->size += fread(text->data + text->size, 1, 64 * KIB, file);
        if (ferror(file)) {
            return fail_errno(error, errno, "cannot read on");
        }
    }
    return TW_OK;
}

tw_status tool_read(fleet *f, const tool *writer, FILE *file, tw_error *error)
{
    if (f->options.only_provider && !f->options.assumed_provider && writer != &nvidia_smi_tool) {
        return fail(error, TW_INVALID,
                    "%s names no provider, so --only-provider needs --assume-provider", f->source);
    }
    buffer text = {0};
    f->line = 0;
    tw_status status = read_whole(file, &text, error);
    if (status == TW_OK) {
        slice all = buffer_slice(&text);
        text_skip(&all, "\xef\xbb\xbf");
        tool_log log = {f, writer, all, all, host_of(f->source), json_object()};
        status = writer->read(&log, error);
        json_decref(log.settings);
    }
    if (status != TW_OK && !strstr(error->message, f->source)) {
        error_prefix(error, "%s, line %" PRIu64, f->source, MAX(f->line, 1));
    }
    buffer_free(&text);
    return status;
}
