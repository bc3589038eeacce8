/* The times and counts that replay takes from a stream, wherever its bytes are cut. */
#include "support.h"

#include "measure/replay/answer.h"

static const replay_server server;

/* Part i arrives at time i + 1, in reads of `step` bytes. */
static replay_answer read_parts(const char *const *parts, size_t count, size_t step)
{
    replay_answer a = {0};
    answer_start(&a, &server, 8);
    for (size_t i = 0; i < count; i++) {
        for (slice rest = slice_of(parts[i]); rest.size > 0;) {
            slice piece = {rest.data, MIN(step, rest.size)};
            answer_take(&a, piece, (int64_t)i + 1);
            rest = slice_from(rest, piece.size);
        }
    }
    answer_end(&a, 200, NULL);
    return a;
}

#define CHAT(text) "data: {\"choices\":[{\"delta\":{\"content\":\"" text "\"}}]}"
#define TEXT(text) "data: {\"choices\":[{\"text\":\"" text "\",\"finish_reason\":null}]}\n\n"
#define USAGE "\"usage\":{\"prompt_tokens\":5,\"completion_tokens\":8}"
#define DONE "data: [DONE]\n\n"

static void times_are_those_of_tokens_wherever_reads_end(void **state)
{
    static const char *const parts[] = {
        "\xef\xbb\xbf" CHAT("") "\n\n",
        ": a comment\r\n\r\nid: 1\nretry: 5\n\n",
        CHAT("日本 語") "\r\n\r\n",
        "event: message\rdata: {\"choices\":\rdata: [{\"delta\":{\"content\":\"\\u0000\"}}]}\r\r",
        "data:{\"choices\":[{\"delta\":{},\"finish_reason\":\"length\"}]}\n\n",
        "data: {\"choices\":[{\"delta\":{}}]," USAGE "}\n\n",
        "data: [DONE]",
    };
    for (size_t step = 1; step < 100; step++) {
        replay_answer a = read_parts(parts, COUNT_OF(parts), step);
        assert_string_equal(buffer_text(&a.problem), "");
        assert_int_equal(a.tokens.first_ns, 3);
        assert_int_equal(a.tokens.last_ns, 5);
        assert_int_equal(a.tokens.input, 5);
        assert_int_equal(a.tokens.output, 8);
        assert_true(a.tokens.paced && a.done);
        answer_free(&a);
    }
}

static void an_answer_in_one_read_has_no_pace(void **state)
{
    const char *whole = TEXT("a") TEXT("b") "data: {" USAGE "}\n\n" DONE;
    replay_answer a = read_parts(&whole, 1, SIZE_MAX);
    assert_int_equal(a.tokens.output, 8);
    assert_false(a.tokens.paced);
    answer_free(&a);
}

/* An event like the one before it skips the parser, which must not change what it means. */
static void a_familiar_event_means_the_same(void **state)
{
    static const struct {
        const char *event;
        const char *problem;
    } cases[] = {
        {TEXT("é"), ""},
        {TEXT("\\\""), ""},
        {TEXT("\\"), "an event that is not JSON"},
        {TEXT("\xff"), "an event that is not JSON"},
        {TEXT("\t"), "an event that is not JSON"},
        {TEXT("a\"}],\"error\":\"full\",\"more\":[{\"b\":\"c"), "an error in the stream: full"},
        {"event: error\n" TEXT("a"), "an error in the stream"},
        {"error: {\"message\":\"full\"}\n\n", "an error in the stream: full"},
        {"data: {\"object\":\"error\",\"message\":\"full\"}\n\n", "an error in the stream: full"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        const char *parts[] = {TEXT("a"), cases[i].event, DONE};
        replay_answer a = read_parts(parts, COUNT_OF(parts), SIZE_MAX);
        assert_int_equal(a.problem.size > 0, cases[i].problem[0] != '\0');
        assert_true(slice_starts_with(buffer_slice(&a.problem), slice_of(cases[i].problem)));
        assert_int_equal(a.tokens.last_ns, a.problem.size > 0 ? 1 : 2);
        answer_free(&a);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(times_are_those_of_tokens_wherever_reads_end),
        cmocka_unit_test(an_answer_in_one_read_has_no_pace),
        cmocka_unit_test(a_familiar_event_means_the_same),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
