/* What a model server streams, and what users bring to `fleet` and `accept`. */
#include "fuzz.h"

#include "base/io.h"
#include "fleet/contract/verdict.h"
#include "fleet/input/collectives.h"
#include "fleet/input/prices.h"
#include "fleet/input/read.h"
#include "fleet/input/records.h"
#include "fleet/input/table.h"
#include "fleet/input/tools.h"
#include "fleet/report/csv.h"
#include "fleet/report/html.h"
#include "measure/replay/answer.h"
#include "measure/replay/mooncake.h"

#include <sys/mman.h>
#include <unistd.h>

#define NOW_S 1800000000

/* The report is slow, so only one input in so many gets it. */
#define REPORT_EVERY 16

static replay_answer read_in_steps(slice rest, size_t step)
{
    static const replay_server server;
    replay_answer a = {0};
    answer_start(&a, &server, 8);
    for (slice piece; rest.size > 0; rest = slice_from(rest, piece.size)) {
        piece = (slice){rest.data, MIN(step, rest.size)};
        if (!answer_take(&a, piece, 1)) {
            break;
        }
    }
    answer_end(&a, 200, NULL);
    return a;
}

/* The outcome must not depend on where the network cuts the stream. */
void fuzz_events(slice input)
{
    replay_answer whole = read_in_steps(input, SIZE_MAX);
    replay_answer cut = read_in_steps(input, 1 + input.size % 13);
    REQUIRE((whole.problem.size > 0) == (cut.problem.size > 0));
    REQUIRE(whole.problem.size > 0 || whole.tokens.output == cut.tokens.output);
    answer_free(&whole);
    answer_free(&cut);
}

static tw_status take(fleet *f, slice input, __typeof__(fleet_read_table) *reader)
{
    FILE *file = fmemopen((void *)input.data, input.size, "r");
    f->source = "input";
    tw_status status = file ? reader(f, file, &(tw_error){0}) : TW_INVALID;
    if (file) {
        fclose(file);
    }
    return status;
}

static void take_and_report(slice input, __typeof__(fleet_read_table) *reader)
{
    fleet f = {0};
    analysis a = {0};
    tw_error error;
    if (take(&f, input, reader) == TW_OK && input.size % REPORT_EVERY == 0 && f.runs.size > 0 &&
        fleet_analyse(&f, &a, &error) == TW_OK) {
        FILE *out = fopen("/dev/null", "we");
        analysis_write_csv(out, &a, &error);
        analysis_write_html(out, &a, &error);
        fclose(out);
    }
    pool_free(&a.pool);
    fleet_free(&f);
}

void fuzz_records(slice input)
{
    take_and_report(input, fleet_read_records);
}

void fuzz_table(slice input)
{
    take_and_report(input, fleet_read_table);
}

#define FUZZ_TOOL(name)                                                                            \
    static tw_status read_##name(fleet *f, FILE *file, tw_error *error)                            \
    {                                                                                              \
        TRY(tool_read(f, &name##_tool, file, error));                                              \
        return collectives_settle(f, error);                                                       \
    }                                                                                              \
    void fuzz_##name(slice input)                                                                  \
    {                                                                                              \
        tool_find(input);                                                                          \
        take_and_report(input, read_##name);                                                       \
    }

FUZZ_TOOL(nccl)
FUZZ_TOOL(nvbandwidth)
FUZZ_TOOL(dcgm)
FUZZ_TOOL(nvidia_smi)
FUZZ_TOOL(gpu_burn)
FUZZ_TOOL(superbench)
FUZZ_TOOL(vllm)

/* A file in memory with these bytes, which holds until the next call. */
static const char *path_of(slice input)
{
    static int fd;
    static char path[32];
    if (!path[0]) {
        fd = memfd_create("input", MFD_CLOEXEC);
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
    }
    REQUIRE(io_write(fd, input.data, input.size, 0) == 0 && ftruncate(fd, (off_t)input.size) == 0);
    return path;
}

void fuzz_prices(slice input)
{
    fleet f = {0};
    prices_read(&f, path_of(input), &(tw_error){0});
    FOR_EACH (const offer, o, f.sheet) {
        REQUIRE(o->usd_per_hour > 0 && isfinite(o->usd_per_hour));
    }
    fleet_free(&f);
}

void fuzz_mooncake(slice input)
{
    FILE *file = fopen(path_of(input), "re");
    replay_trace trace = {0};
    mooncake_read(file, "input", &trace, &(tw_error){0});
    FOR_EACH (const replay_request, r, trace.requests) {
        REQUIRE(r->first_block + r->block_count <= BUFFER_COUNT(trace.blocks, uint64_t));
    }
    buffer_free(&trace.requests);
    buffer_free(&trace.blocks);
    fclose(file);
}

/* It is judged against the records in the file `fleet`. */
void fuzz_contract(slice input)
{
    static fleet f;
    tw_error error;
    if (f.runs.size == 0) {
        REQUIRE(fleet_read(&f, "fleet", &error) == TW_OK);
    }
    contract c;
    verdict v = {0};
    if (contract_read(path_of(input), &c, &error) == TW_OK) {
        contract_judge(&c, &f, NOW_S, &v, &error);
    }
    pool_free(&v.pool);
    contract_free(&c);
}
