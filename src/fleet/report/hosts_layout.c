#include "fleet/report/hosts_layout.h"

#include "base/text.h"
#include "fleet/phrase.h"

#define TERMINAL_HOSTS_MAX 100
#define PAGE_HOSTS_MAX 2000
#define REASONS_SHOWN_MAX 3

static const char *const headings[HOST_ACTIONS] = {[HOST_WATCH] = "Hosts to watch",
                                                   [HOST_RETEST] = "Hosts to test again",
                                                   [HOST_REPLACE] = "Hosts to replace"};

static const char *reasons_of(layout *l, const host *h)
{
    size_t count = BUFFER_COUNT(h->reasons, host_reason) + h->more_reasons;
    buffer text = {0};
    slice before = slice_of("");
    FOR_EACH (const host_reason, r, LIST_HEAD_OF(h->reasons, host_reason, REASONS_SHOWN_MAX)) {
        /* A UUID is long, so a second sentence about the same GPU starts with "It". */
        slice rest = slice_of(r->text);
        slice subject = text_cut(&rest, ' ');
        bool again = slice_starts_with(subject, slice_of("GPU-")) && slice_equal(subject, before);
        buffer_printf(&text, "%s%s%s", text.size ? " " : "", again ? "It " : "",
                      again ? rest.data : r->text);
        before = subject;
    }
    if (count > REASONS_SHOWN_MAX) {
        buffer_printf(&text, " And %zu more.", count - REASONS_SHOWN_MAX);
    }
    const char *whole = pool_copy(&l->pool, slice_of(buffer_text(&text)));
    buffer_free(&text);
    return whole;
}

static void add_action(layout *l, const host_list *hosts, host_action action, bool on_page)
{
    size_t most = on_page ? PAGE_HOSTS_MAX : TERMINAL_HOSTS_MAX;
    bool several = hosts->fleet->providers.count > 1 && !hosts->fleet->options.only_provider;
    bool priced = false;
    FOR_EACH (const host, h, hosts->hosts) {
        priced |= h->action == action && isfinite(h->usd_per_month);
    }
    layout_add(l, BLOCK_HEADING, "%s", headings[action]);
    if (on_page) {
        layout_add(l, BLOCK_TABLE, "Host\t~Why%s", priced ? "\t>A month" : "");
    }
    size_t shown = 0;
    FOR_EACH (const host, h, hosts->hosts) {
        if (h->action != action || shown++ >= most) {
            continue;
        }
        const char *at = several ? h->provider : "";
        layout_add(l, on_page ? BLOCK_ROW : BLOCK_ITEM, "%s%s%s%s%s%s%s", h->name,
                   at[0] ? " at " : "", at, on_page ? "\t" : ": ", reasons_of(l, h),
                   on_page && priced ? "\t" : "",
                   on_page && priced ? dollars(h->usd_per_month).text : "");
    }
    if (shown > most) {
        layout_add(l, BLOCK_NOTE, "And %zu more, which --json lists.", shown - most);
    }
}

void layout_add_hosts(layout *l, const host_list *hosts, bool on_page)
{
    for (host_action action = HOST_REPLACE; action > HOST_KEEP; action--) {
        if (hosts->counts[action] > 0) {
            add_action(l, hosts, action, on_page);
        }
    }
}
