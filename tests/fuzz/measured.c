/* What a model server streams, and what users bring to `fleet` and `accept`. */
#include "fuzz.h"

#include "base/io.h"
#include "fleet/contract.h"
#include "fleet/intake.h"
#include "fleet/report.h"
#include "measure/replay_answer.h"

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

static tw_status take(fleet *f, slice input, __typeof__(intake_table) *intake)
{
    FILE *file = fmemopen((void *)input.data, input.size, "r");
    f->source = "input";
    tw_status status = file ? intake(f, file, &(tw_error){0}) : TW_INVALID;
    if (file) {
        fclose(file);
    }
    return status;
}

static void take_and_report(slice input, __typeof__(intake_table) *intake)
{
    fleet f = {0};
    json_t *report = NULL;
    tw_error error;
    if (take(&f, input, intake) == TW_OK && input.size % REPORT_EVERY == 0 && f.runs.size > 0 &&
        fleet_report(&f, &(buffer){0}, &report, &error) == TW_OK) {
        FILE *out = fopen("/dev/null", "we");
        fleet_write_csv(out, report);
        fleet_write_html(out, &f, report, &error);
        fclose(out);
    }
    json_decref(report);
    fleet_free(&f);
}

void fuzz_records(slice input)
{
    take_and_report(input, intake_records);
}

void fuzz_table(slice input)
{
    take_and_report(input, intake_table);
}

/* It is judged against the records in the file `fleet`. */
void fuzz_contract(slice input)
{
    static fleet f;
    static int fd;
    static char path[32];
    tw_error error;
    if (!path[0]) {
        fd = memfd_create("contract", MFD_CLOEXEC);
        snprintf(path, sizeof path, "/proc/self/fd/%d", fd);
        REQUIRE(fleet_read(&f, "fleet", &error) == TW_OK);
    }
    REQUIRE(io_write(fd, input.data, input.size, 0) == 0 && ftruncate(fd, (off_t)input.size) == 0);
    contract c;
    json_t *verdict = NULL;
    if (contract_read(path, &c, &error) == TW_OK) {
        contract_judge(&c, &f, &(buffer){0}, NOW_S, &verdict, &error);
    }
    json_decref(verdict);
    contract_free(&c);
}
