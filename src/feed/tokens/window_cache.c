#include "feed/tokens/window_cache.h"

#include "base/interrupt.h"

#include <stdlib.h>

#define LOADING_THREADS 8
#define READERS (OPEN_CHAINS_MAX + LOADING_THREADS)
#define NO_CHAIN UINT32_MAX

typedef struct block_load {
    documents *into; /* with a reference */
    uint32_t block;
    uint32_t chain;
} block_load;

typedef struct chain_reader {
    tw_reader *reader;
    uint32_t chain; /* that it is in the middle of, or NO_CHAIN */
    bool is_busy;
    uint64_t used_at;
} chain_reader;

typedef struct held_window {
    uint64_t pass;
    uint32_t first_block;
    buffer blocks; /* a uint32_t each */
} held_window;

struct window_cache {
    corpus *corpus;
    atomic_bool *cancelled;
    pthread_t threads[LOADING_THREADS];
    unsigned thread_count;
    _Atomic int64_t cpu_ns;

    /* The planning thread's. */
    documents **blocks;  /* those that are held, with a reference; else NULL */
    uint8_t *holds;      /* how many windows have each block */
    held_window held[2]; /* the latest comes first */

    /* Under `mutex`. */
    pthread_mutex_t mutex;
    pthread_cond_t changed;
    buffer queue;
    chain_reader readers[READERS];
    uint64_t loads;
    unsigned running;
    bool is_closing;
};

/* ---- The loading threads ---- */

/* The chain's own reader, or else the one that is missed least. NULL if the chain is being read. */
static chain_reader *choose_reader(window_cache *w, uint32_t chain)
{
    chain_reader *spare = NULL;
    for (chain_reader *r = w->readers; r < w->readers + READERS; r++) {
        if (r->chain == chain) {
            return r->is_busy ? NULL : r;
        }
        if (!r->is_busy && (!spare || r->used_at < spare->used_at)) {
            spare = r;
        }
    }
    return spare;
}

static chain_reader *take_load(window_cache *w, block_load *load)
{
    block_load *queue = BUFFER_ITEMS(w->queue, block_load);
    for (size_t i = 0, count = BUFFER_COUNT(w->queue, block_load); i < count; i++) {
        chain_reader *r = choose_reader(w, queue[i].chain);
        if (r) {
            *load = queue[i];
            memmove(queue + i, queue + i + 1, (count - i - 1) * sizeof *queue);
            w->queue.size -= sizeof *queue;
            *r = (chain_reader){r->reader, load->chain, true, ++w->loads};
            return r;
        }
    }
    return NULL;
}

static tw_status load_block(corpus *c, tw_reader **reader, block_load load, tw_error *error)
{
    if (interrupt_is_asked() || load.into->references == 1) {
        return fail_cancelled(error);
    }
    if (!*reader) {
        TRY(corpus_open_reader(c, 0, reader, error));
    }
    uint64_t first = corpus_block_start(c, load.block);
    size_t count = corpus_block_start(c, load.block + 1) - first;
    uint64_t *numbers = calloc(count, sizeof *numbers);
    if (!numbers) {
        return fail_memory(error);
    }
    for (size_t i = 0; i < count; i++) {
        numbers[i] = first + i;
    }
    buffer_reserve(&load.into->data, count * c->mean_bytes);
    tw_status status = documents_read(load.into, c, *reader, numbers, count, error);
    free(numbers);
    return status;
}

static void run_load(window_cache *w, chain_reader *r, block_load load)
{
    tw_error outcome;
    if (load_block(w->corpus, &r->reader, load, &outcome) != TW_OK) {
        tw_reader_close(r->reader);
        r->reader = NULL;
        buffer_free(&load.into->data);
        /* A block with no places has failed. */
        buffer_free(&load.into->places);
        load.into->failure = malloc(sizeof outcome);
    }
    if (load.into->failure) {
        *load.into->failure = outcome;
    }
    pthread_mutex_lock(&w->mutex);
    load.into->is_loaded = true;
    r->is_busy = false;
    if (load.block + 1 == BUFFER_ITEMS(w->corpus->chain_starts, uint64_t)[load.chain + 1]) {
        *r = (chain_reader){r->reader, NO_CHAIN};
    }
    w->running--;
    pthread_cond_broadcast(&w->changed);
    pthread_mutex_unlock(&w->mutex);
    documents_release(load.into);
}

static void *run_loads(void *argument)
{
    window_cache *w = argument;
    pthread_setname_np(pthread_self(), "tensorwell");
    interrupt_watch(interrupter_of_flag(w->cancelled));
    for (;;) {
        block_load load;
        chain_reader *r = NULL;
        pthread_mutex_lock(&w->mutex);
        while (!w->is_closing && !(r = take_load(w, &load))) {
            pthread_cond_wait(&w->changed, &w->mutex);
        }
        w->running += r != NULL;
        pthread_mutex_unlock(&w->mutex);
        if (!r) {
            return NULL;
        }
        int64_t before_ns = clock_ns(CLOCK_THREAD_CPUTIME_ID);
        run_load(w, r, load);
        w->cpu_ns += clock_ns(CLOCK_THREAD_CPUTIME_ID) - before_ns;
    }
}

/* ---- Windows ---- */

tw_status window_cache_open(corpus *c, atomic_bool *cancelled, window_cache **opened,
                            tw_error *error)
{
    window_cache *w = *opened = calloc(1, sizeof *w);
    if (!w) {
        return fail_memory(error);
    }
    *w = (window_cache){c,
                        cancelled,
                        .blocks = (documents **)calloc(corpus_blocks(c), sizeof(documents *)),
                        .holds = calloc(corpus_blocks(c), sizeof *w->holds),
                        .mutex = PTHREAD_MUTEX_INITIALIZER,
                        .changed = PTHREAD_COND_INITIALIZER};
    for (size_t i = 0; i < READERS; i++) {
        w->readers[i].chain = NO_CHAIN;
    }
    if (!w->blocks || !w->holds) {
        return fail_memory(error);
    }
    unsigned threads = c->is_remote ? LOADING_THREADS : MIN(thread_cores(), LOADING_THREADS);
    for (; w->thread_count < MIN(threads, corpus_blocks(c)); w->thread_count++) {
        TRY(thread_start(&w->threads[w->thread_count], run_loads, w, error));
    }
    return TW_OK;
}

static void let_go(window_cache *w, held_window *h)
{
    for (size_t i = 0; i < BUFFER_COUNT(h->blocks, uint32_t); i++) {
        uint32_t block = BUFFER_ITEMS(h->blocks, uint32_t)[i];
        if (--w->holds[block] == 0) {
            documents_release(w->blocks[block]);
            w->blocks[block] = NULL;
        }
    }
    buffer_free(&h->blocks);
}

void window_cache_clear(window_cache *w)
{
    if (!w) {
        return;
    }
    let_go(w, &w->held[0]);
    let_go(w, &w->held[1]);
    pthread_mutex_lock(&w->mutex);
    for (size_t i = 0; i < BUFFER_COUNT(w->queue, block_load); i++) {
        documents_release(BUFFER_ITEMS(w->queue, block_load)[i].into);
    }
    buffer_free(&w->queue);
    while (w->running > 0) {
        pthread_cond_wait(&w->changed, &w->mutex);
    }
    pthread_mutex_unlock(&w->mutex);
}

void window_cache_close(window_cache *w)
{
    if (!w) {
        return;
    }
    window_cache_clear(w);
    pthread_mutex_lock(&w->mutex);
    w->is_closing = true;
    pthread_cond_broadcast(&w->changed);
    pthread_mutex_unlock(&w->mutex);
    for (unsigned i = 0; i < w->thread_count; i++) {
        pthread_join(w->threads[i], NULL);
    }
    for (size_t i = 0; i < READERS; i++) {
        tw_reader_close(w->readers[i].reader);
    }
    free((void *)w->blocks);
    free(w->holds);
    free(w);
}

/* Under the mutex. */
static bool hold_block(window_cache *w, const passes *p, held_window *h, uint32_t block)
{
    if (!buffer_reserve(&h->blocks, sizeof block) ||
        !buffer_reserve(&w->queue, sizeof(block_load))) {
        return false;
    }
    if (!w->blocks[block]) {
        if (!(w->blocks[block] = documents_new(w->corpus))) {
            return false;
        }
        block_load load = {documents_retain(w->blocks[block]), block,
                           (uint32_t)find_last_start(p->chain_starts, p->chain_count, block)};
        buffer_append(&w->queue, &load, sizeof load);
    }
    w->holds[block]++;
    buffer_append(&h->blocks, &block, sizeof block);
    return true;
}

static bool is_window(const held_window *h, pass_window window)
{
    return h->blocks.size > 0 && h->pass == window.pass && h->first_block == window.first_block;
}

tw_status window_cache_hold(window_cache *w, passes *p, pass_window window, tw_error *error)
{
    if (is_window(&w->held[0], window)) {
        return TW_OK;
    }
    held_window latest = w->held[1];
    bool sound = true;
    if (!is_window(&latest, window)) {
        latest = (held_window){window.pass, window.first_block};
        const uint64_t *blocks = passes_blocks(p, window.pass)->blocks;
        pthread_mutex_lock(&w->mutex);
        for (uint32_t i = window.first_block; sound && i < window.end_block; i++) {
            sound = hold_block(w, p, &latest, (uint32_t)blocks[i]);
        }
        pthread_cond_broadcast(&w->changed);
        pthread_mutex_unlock(&w->mutex);
        let_go(w, &w->held[1]);
    }
    w->held[1] = w->held[0];
    w->held[0] = latest;
    return sound ? TW_OK : fail_memory(error);
}

bool window_cache_take(const window_cache *w, document_part *doc)
{
    const uint64_t *starts = BUFFER_ITEMS(w->corpus->block_starts, uint64_t);
    size_t block = find_last_start(starts, corpus_blocks(w->corpus), doc->document);
    doc->holder = documents_retain(w->blocks[block]);
    doc->slot = (uint32_t)(doc->document - starts[block]);
    return doc->holder;
}

tw_status window_cache_wait(window_cache *w, const document_part *parts, size_t count,
                            tw_error *error)
{
    for (const document_part *doc = parts; doc < parts + count; doc++) {
        const documents *d = doc->holder;
        if (d && !d->is_loaded) {
            pthread_mutex_lock(&w->mutex);
            while (!d->is_loaded) {
                pthread_cond_wait(&w->changed, &w->mutex);
            }
            pthread_mutex_unlock(&w->mutex);
        }
        if (d && d->places.size == 0) {
            return d->failure ? error_copy(error, d->failure) : fail_memory(error);
        }
    }
    return TW_OK;
}

int64_t window_cache_cpu_ns(const window_cache *w)
{
    return w ? w->cpu_ns : 0;
}
