/* Import and export under the sanitizers. The command line's tests cover their bad input. */
#include "support.h"

#include "base/io.h"
#include "copy/export.h"
#include "copy/import.h"

#include <unistd.h>

#define LARGE_BYTES (9 * MIB)

static int rewrites_left;

static void write_seeded(const char *name, uint64_t seed, size_t size)
{
    char *data = seeded_bytes(seed, size);
    FILE *file = fopen(text("%s/%s", fx.root, name), "w");
    assert_int_equal(fwrite(data, 1, size, file), size);
    fclose(file);
    free(data);
}

static void import_folder(uint64_t objects, uint64_t unchanged, uint64_t problems)
{
    task t = {0};
    assert_ok(import_files(text("%s/in", fx.root), fx.folder, "tw://b/p", &t, &fx.error));
    assert_int_equal(t.objects, objects);
    assert_int_equal(t.unchanged, unchanged);
    assert_int_equal(t.problems, problems);
}

static void a_folder_goes_in_and_comes_out(void **state)
{
    assert_int_equal(io_make_folders(text("%s/in/a/b", fx.root)), 0);
    for (size_t i = 0; i < 300; i++) {
        write_seeded(text("in/%s%zu", i % 2 ? "a/b/" : "", i), i, i ? i : LARGE_BYTES);
    }
    import_folder(300, 0, 0);
    write_seeded("in/0", 0, LARGE_BYTES);
    write_seeded("in/2", 999, 2);
    import_folder(1, 299, 0);
    task t = {0};
    assert_ok(export_files(fx.folder, "tw://b/p", text("%s/out", fx.root), &t, &fx.error));
    for (size_t i = 0; i < 300; i++) {
        assert_seeded(text("%s/out/%s%zu", fx.root, i % 2 ? "a/b/" : "", i), i == 2 ? 999 : i,
                      i ? i : LARGE_BYTES);
    }
}

static void rewrite_source(void)
{
    if (rewrites_left > 0) {
        rewrites_left--;
        write_seeded("in/large", (uint64_t)rewrites_left, LARGE_BYTES + (size_t)rewrites_left);
    }
}

static void a_file_that_changes_is_read_again_or_reported(void **state)
{
    assert_int_equal(io_make_folders(text("%s/in", fx.root)), 0);
    write_seeded("in/large", 77, LARGE_BYTES + 77);
    fault.before_write = rewrite_source;
    rewrites_left = 1000;
    import_folder(0, 0, 1);
    assert_absent("tw://b/p/large");
    rewrites_left = 1;
    import_folder(1, 0, 0);
    assert_seeded("tw://b/p/large", 0, LARGE_BYTES);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        STORE_TEST(a_folder_goes_in_and_comes_out),
        STORE_TEST(a_file_that_changes_is_read_again_or_reported),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
