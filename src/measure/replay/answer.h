/* What the stream that answers one request says: when tokens came, how many, and any failure. */
#pragma once

#include "measure/replay/events.h"
#include "measure/replay/server.h"

#define TOKENS_UNKNOWN (-1)

/* Times are by the monotonic clock, and counts are the server's. */
typedef struct replay_tokens {
    int64_t first_ns;
    int64_t last_ns;
    bool paced; /* some came later than the first */
    int64_t input;
    int64_t output;
    int64_t cached;
    int64_t
        hidden; /* of `output`, those that came before the first text and were not sent as text */
} replay_tokens;

typedef struct replay_answer {
    const replay_server *server;
    event_reader events;
    replay_tokens tokens;
    uint64_t events_left;
    int64_t first_choice_ns; /* be it without text */
    int64_t silent_events;   /* before the first text */
    int64_t timed_events;    /* from then on */
    int64_t text_bytes;
    int64_t reasoning_tokens; /* by the server's count */
    bool shows_reasoning;
    bool streamed;
    bool finished;       /* a finish reason has come */
    bool done;           /* and so has [DONE] */
    buffer pattern;      /* the latest event that was only a token */
    size_t pattern_head; /* its bytes before the text */
    size_t pattern_tail; /* and after it */
    buffer opening;      /* all the bytes, until they prove to be a stream */
    buffer problem;      /* empty unless the request failed */
} replay_answer;

/* The answer is zero, or was started before. */
void answer_start(replay_answer *a, const replay_server *server, uint64_t output_tokens);
void answer_free(replay_answer *a);

/* Takes bytes of the body that arrived at `now_ns`. False once the request has failed. */
bool answer_take(replay_answer *a, slice bytes, int64_t now_ns);

/* After the last bytes, with the HTTP status and any trouble on the connection, or NULL. */
void answer_end(replay_answer *a, long http_status, const char *trouble);
