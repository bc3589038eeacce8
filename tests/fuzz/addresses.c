/* What a user types as an address, and what a web server puts into its headers. */
#include "fuzz.h"

#include "s3/client/web.h"
#include "source/glob.h"
#include "source/hub_address.h"
#include "tensors/layout.h"

static bool lies_within(slice inner, slice outer)
{
    return inner.size == 0 ||
           (inner.data >= outer.data && inner.data + inner.size <= outer.data + outer.size);
}

void fuzz_address(slice input)
{
    buffer text = {0};
    buffer_add_text(&text, HUB_SCHEME);
    buffer_add(&text, input);
    slice whole = slice_of(buffer_text(&text));
    const char *typed = whole.data + strlen(HUB_SCHEME);
    hub_address a;
    if (hub_parse(whole.data, &a, NULL) == TW_OK) {
        REQUIRE(lies_within(a.repository, whole) && lies_within(a.revision, whole) &&
                lies_within(a.path, whole));
    }
    name_list list = {0};
    if (glob_is_range(typed) && input.size < 16) {
        glob_expand(typed, &list, NULL);
    }
    name_list_free(&list);

    buffer shown = {0};
    web_add_shown(&shown, input);
    REQUIRE(shown.size <= input.size && lies_within(web_next_link(input), input));
    web_pause_s(input, input);
    buffer_free(&shown);

    json_t *names = json_object();
    if (strlen(typed) < TW_KEY_BYTES && layout_takes(slice_of(typed))) {
        json_object_set_new_nocheck(names, typed, json_true());
        layout chosen;
        layout_choose(names, NULL, &chosen, NULL);
        layout_lacks_neighbour(names, typed, (char[TW_KEY_BYTES]){0});
        buffer_free(&chosen.files);
    }
    json_decref(names);
    buffer_free(&text);
}
