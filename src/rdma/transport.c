/* Which transport carries a connection's bytes. Only UCX's description of it says what each lane is
 * for, in lines like
 *     #   lane[1]:  2:rc_mlx5/mlx5_0:1.0 md[2]   -> md[2]/ib/sysdev[255] rma_bw#0 am wireup */
#include "base/text.h"
#include "rdma/ucx.h"

#include <stdlib.h>

/* In the order in which UCX prefers them for a put. */
typedef enum use {
    USE_MAPPED, /* the window is mapped into the server */
    USE_BULK,
    USE_PLAIN_RMA, /* the one use that a line does not spell out */
    USE_MESSAGES,
    USE_OTHER,
} use;

static bool starts_with_any(slice name, const char *prefixes)
{
    for (slice rest = slice_of(prefixes); rest.size > 0;) {
        if (slice_starts_with(name, text_cut(&rest, ' '))) {
            return true;
        }
    }
    return false;
}

static use use_of(slice name, slice words)
{
    bool messages = false;
    bool other = starts_with_any(name, "cuda gdr rocm");
    if (other || starts_with_any(name, "sysv/ posix/ xpmem/")) {
        return other ? USE_OTHER : USE_MAPPED;
    }
    while (words.size > 0) {
        slice word = text_cut(&words, ' ');
        if (slice_is(word, "rma_bw#0")) {
            return USE_BULK;
        }
        messages |= slice_is(word, "am");
        other |= starts_with_any(word, "rma_bw am keepalive wireup tag device");
    }
    return messages ? USE_MESSAGES : other ? USE_OTHER : USE_PLAIN_RMA;
}

rdma_transport rdma_transport_parse(slice text)
{
    rdma_transport chosen = {RDMA_TCP, "unknown"};
    for (use best = USE_OTHER; text.size > 0;) {
        slice line = text_cut(&text, '\n');
        slice label = text_cut(&line, ':');
        text_cut(&line, ':');
        slice name = text_cut(&line, ' ');
        const char *path = name.size > 0 ? memrchr(name.data, '.', name.size) : NULL;
        if (!path || !memmem(label.data, label.size, "lane[", strlen("lane["))) {
            continue;
        }
        bool local = starts_with_any(name, "sysv/ posix/ xpmem/ cma/ knem/ self/");
        chosen.is_local |= local;
        if (use_of(name, line) < best) {
            best = use_of(name, line);
            chosen.kind = local                                       ? RDMA_SHM
                          : starts_with_any(name, "rc_ dc_ ud_ srd/") ? RDMA_VERBS
                                                                      : RDMA_TCP;
            snprintf(chosen.name, sizeof chosen.name, "%.*s", (int)(path - name.data), name.data);
        }
    }
    return chosen;
}

rdma_transport rdma_transport_of(const rdma_peer *p)
{
    char *text = NULL;
    size_t size = 0;
    FILE *file = open_memstream(&text, &size);
    if (file) {
        ucx.ucp_ep_print_info(p->endpoint, file);
        fclose(file);
    }
    rdma_transport found = rdma_transport_parse((slice){text, size});
    free(text);
    return found;
}
