/* Loading and saving tensors, on the stand-in for a GPU. */
#include "support.h"

#include "base/memory.h"
#include "gpu/numa.h"
#include "tensors/budget.h"
#include "transfer/transfer.h"

#include <signal.h>
#include <sys/stat.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROWS 1500
#define COLUMNS 1031
#define MATRIX_BYTES ((size_t)4 * ROWS * COLUMNS)
#define BIAS_BYTES 70001
#define ALL_BYTES (2 * MATRIX_BYTES + BIAS_BYTES)

static tw_transfer_options options;
static tw_transfer *transfer;
static device_memory memory; /* the matrices, then room to read into */
static char *bytes;          /* the host's view of it */
static char bias[BIAS_BYTES];
static tw_tensor tensors[4];

static void fill(uint64_t seed)
{
    char *data = seeded_bytes(seed, ALL_BYTES);
    memcpy(bytes, data, 2 * MATRIX_BYTES);
    memcpy(bias, data + 2 * MATRIX_BYTES, BIAS_BYTES);
    free(data);
}

static int open_model(void **state)
{
    static const int64_t shape[] = {ROWS, COLUMNS, BIAS_BYTES, 0};
    fixture_open(state);
    options = (tw_transfer_options){sizeof options, fx.folder, "cuda", TW_PATH_STAGED, 64 * MIB};
    assert_ok(tw_transfer_open(&options, &transfer, &fx.error));
    gpu_enter(transfer->engine.gpu);
    assert_ok(device_reserve(transfer->engine.gpu, &memory, 2 * ALL_BYTES, &fx.error));
    gpu_leave(transfer->engine.gpu);
    bytes = fake_resolve(memory.address, memory.size, true);
    tensors[0] = (tw_tensor){"a", "float32", shape, 2, MATRIX_BYTES, pointer_to(memory.address)};
    tensors[1] = tensors[0];
    tensors[1].name = "b";
    tensors[1].memory = pointer_to(memory.address + MATRIX_BYTES);
    tensors[2] = (tw_tensor){"bias", "uint8", shape + 2, 1, BIAS_BYTES, bias, true};
    tensors[3] = (tw_tensor){"empty", "int64", shape + 3, 1};
    fill(1);
    return 0;
}

static int close_model(void **state)
{
    gpu_enter(transfer->engine.gpu);
    device_free(transfer->engine.gpu, &memory);
    gpu_leave(transfer->engine.gpu);
    tw_transfer_close(transfer);
    return fixture_close(state);
}

static tw_status save(const char *address)
{
    return tw_tensors_save(transfer, address, tensors, COUNT_OF(tensors), NULL, &fx.error);
}

static tw_status read_parts(const char *address, const tw_tensor_part *parts, size_t count)
{
    tw_tensors *opened = NULL;
    tw_status status = tw_tensors_open(transfer, address, NULL, &opened, &fx.error);
    status = status == TW_OK ? tw_tensors_read(opened, parts, count, &fx.error) : status;
    tw_tensors_close(opened);
    return status;
}

static tw_status read_all(const char *address)
{
    tw_tensor_part parts[COUNT_OF(tensors)];
    for (size_t i = 0, at = ALL_BYTES; i < COUNT_OF(tensors); at += tensors[i++].size) {
        parts[i] =
            (tw_tensor_part){tensors[i].name, pointer_to(memory.address + at), tensors[i].size};
    }
    memset(bytes + ALL_BYTES, 0, ALL_BYTES);
    return read_parts(address, parts, COUNT_OF(parts));
}

static void assert_saved(const char *address, uint64_t seed)
{
    char *wanted = seeded_bytes(seed, ALL_BYTES);
    assert_ok(read_all(address));
    assert_true(memcmp(bytes + ALL_BYTES, wanted, ALL_BYTES) == 0);
    free(wanted);
}

static const char *address_number(size_t number)
{
    return number % 2 ? "tw://b/m" : text("%s/m.safetensors", fx.root);
}

static void read_into_cache(const char *path)
{
    FILE *file = fopen(path, "re");
    assert_true(fread(bytes + ALL_BYTES, 1, ALL_BYTES, file) > MATRIX_BYTES);
    fclose(file);
}

static void host_and_gpu_tensors_come_back_cold_and_warm(void **state)
{
    for (size_t i = 0; i < 2; i++) {
        assert_ok(save(address_number(i)));
        assert_saved(address_number(i), 1);
        read_into_cache(i ? path_of_segment(extent_of("tw://b/m").segment) : address_number(i));
        assert_saved(address_number(i), 1);
    }
}

static void a_snapshot_gathers_many_small_tensors(void **state)
{
    enum {
        COUNT = 100
    };
    char names[COUNT][8];
    int64_t sizes[COUNT];
    tw_tensor small[COUNT];
    for (size_t i = 0; i < COUNT; i++) {
        snprintf(names[i], sizeof names[i], "%zu", i);
        sizes[i] = (int64_t)(i == 7 ? 9 * MIB : i * i * 61);
        small[i] = (tw_tensor){names[i],           "uint8",
                               &sizes[i],          1,
                               (uint64_t)sizes[i], pointer_to(memory.address + 1001 * i)};
    }
    for (size_t on_gpu = 0; on_gpu < 2; on_gpu++) {
        fake_stream stream = {.busy = true};
        tw_save_options how = {sizeof how, .stream = &stream, .snapshot_on_gpu = on_gpu};
        tw_snapshot *snapshot = NULL;
        assert_ok(tw_snapshot_take("cuda", small, COUNT, &how, &snapshot, &fx.error));
        assert_false(stream.busy);
        for (size_t i = 1; i < COUNT; i++) {
            const void *copy = tw_snapshot_get(snapshot)->copies[i].memory;
            copy = on_gpu ? fake_resolve((uintptr_t)copy, small[i].size, false) : copy;
            assert_true(memcmp(copy, bytes + 1001 * i, small[i].size) == 0);
        }
        tw_snapshot_close(snapshot);
    }
    tw_snapshot_free_idle();
}

static void write_fact(const char *name, const char *fact)
{
    FILE *file = fopen(text("%s/0000:0a:00.0/%s", fx.root, name), "we");
    assert_true(fputs(fact, file) >= 0 && fclose(file) == 0);
}

static void threads_move_to_the_cores_next_to_the_gpu(void **state)
{
    cpu_set_t before;
    sched_getaffinity(0, sizeof before, &before);
    int core = sched_getcpu();
    assert_int_equal(mkdir(text("%s/0000:0a:00.0", fx.root), 0700), 0);
    write_fact("local_cpulist", text("%d,1020-1023\n", core));
    write_fact("numa_node", "-1\n");
    numa_node node = numa_node_of(fx.root, "0000:0A:00.0");
    assert_int_equal(numa_move_to(&node, 1), -1);
    write_fact("numa_node", "3\n");
    node = numa_node_of(fx.root, "0000:0A:00.0");
    assert_int_equal(CPU_COUNT(&node.cores), 5);
    assert_int_equal(numa_move_to(&node, 2), -1);
    assert_int_equal(thread_cores(), CPU_COUNT(&before));
    assert_int_equal(numa_move_to(&node, 1), 3);
    assert_true(thread_cores() == 1 && sched_getcpu() == core);
    sched_setaffinity(0, sizeof before, &before);
}

static void a_box_is_read_exactly(void **state)
{
    assert_ok(save("tw://b/m"));
    uint64_t seed = 5;
    for (size_t i = 0; i < 20; i++) {
        int64_t start[] = {(int64_t)(next_random(&seed) % ROWS),
                           i % 2 ? 0 : (int64_t)(next_random(&seed) % COLUMNS)};
        int64_t shape[] = {(ROWS - start[0]) / 2, (COLUMNS - start[1]) / (i % 4 == 1 ? 1 : 3)};
        size_t row_bytes = 4 * (size_t)shape[1];
        tw_tensor_part part = {"a", pointer_to(memory.address + ALL_BYTES),
                               row_bytes * (size_t)shape[0], start, shape};
        assert_ok(read_parts("tw://b/m", &part, 1));
        for (int64_t row = 0; row < shape[0]; row++) {
            assert_true(memcmp(bytes + ALL_BYTES + (size_t)row * row_bytes,
                               bytes + 4 * ((start[0] + row) * COLUMNS + start[1]),
                               row_bytes) == 0);
        }
        start[1] = COLUMNS - shape[1] + 1;
        assert_fails(read_parts("tw://b/m", &part, 1), TW_INVALID, "does not fit its dimension 1");
    }
    assert_fails(read_parts("tw://b/m", &(tw_tensor_part){"a", NULL, MATRIX_BYTES}, 1), TW_INVALID,
                 "\"a\" needs memory");
    assert_fails(read_parts("tw://b/m", &(tw_tensor_part){"c"}, 1), TW_INVALID, "no tensor \"c\"");
}

static void chosen_files_give_their_metadata_and_statistics(void **state)
{
    tw_save_options how = {sizeof how, (const char *[]){"step", "7", "note", "\"", NULL}};
    assert_ok(tw_tensors_save(transfer, "tw://b/x.safetensors", tensors, 1, &how, &fx.error));
    assert_ok(save("tw://b/model.safetensors"));
    tw_tensors_options chosen = {sizeof chosen, .files = (const char *[]){"x.safetensors", NULL}};
    tw_tensors *opened = NULL;
    assert_ok(tw_transfer_reset(transfer, &options, &fx.error));
    assert_ok(tw_tensors_open(transfer, "tw://b/", &chosen, &opened, &fx.error));
    assert_null(tw_tensors_get(opened, 1));
    char *json = tw_tensors_metadata_json(opened);
    assert_string_equal(json, "{\"step\": \"7\", \"note\": \"\\\"\"}");
    free(json);
    tw_tensor_part part = {"a", pointer_to(memory.address + ALL_BYTES), MATRIX_BYTES};
    tw_transfer_stats stats = {sizeof stats};
    assert_ok(tw_tensors_read(opened, &part, 1, &fx.error));
    tw_tensors_get_stats(opened, &stats);
    assert_in_range(stats.staged_bytes, MATRIX_BYTES, MATRIX_BYTES + MIB);
    tw_tensors_close(opened);
}

static void a_saver_writes_its_snapshot_and_not_later_changes(void **state)
{
    tw_saver *saver = NULL;
    assert_ok(tw_saver_open(&options, &saver, &fx.error));
    for (size_t i = 0; i < 4; i++) {
        fake_stream stream = {.busy = true};
        tw_save_options how = {sizeof how, .stream = &stream, .snapshot_on_gpu = i >= 2};
        fill(i);
        assert_ok(
            tw_saver_start(saver, address_number(i), tensors, COUNT_OF(tensors), &how, &fx.error));
        assert_false(stream.busy);
        fill(99);
        assert_ok(tw_saver_wait(saver, &fx.error));
        assert_saved(address_number(i), i);
    }
    assert_ok(tw_saver_close(saver, &fx.error));
}

static void a_failure_is_given_once_and_keeps_the_old_version(void **state)
{
    tw_saver *saver = NULL;
    assert_ok(tw_saver_open(&options, &saver, &fx.error));
    for (size_t i = 0; i < 4; i++) {
        fill(1);
        assert_ok(save(address_number(i)));
        fill(2);
        *(i < 2 ? &fault.writes_left : &fault.syncs_left) = 1;
        assert_ok(tw_saver_start(saver, address_number(i), tensors, 4, NULL, &fx.error));
        assert_fails(tw_saver_start(saver, "tw://b/next", tensors, 4, NULL, &fx.error),
                     i < 2 ? TW_NO_SPACE : TW_IO, address_number(i));
        assert_ok(tw_saver_wait(saver, &fx.error));
        assert_saved(address_number(i), 1);
    }
    assert_absent("tw://b/next");
    fake.out_of_memory = true;
    tw_save_options how = {sizeof how, .snapshot_on_gpu = true};
    assert_fails(tw_saver_start(saver, "tw://b/m", tensors, 4, &how, &fx.error), TW_NO_MEMORY,
                 "tw://b/m: cannot allocate GPU memory");
    fault.syncs_left = 1;
    assert_ok(tw_saver_start(saver, "tw://b/m", tensors, 4, NULL, &fx.error));
    assert_fails(tw_saver_close(saver, &fx.error), TW_IO, "tw://b/m");
}

static tw_snapshot *take_snapshot(size_t count, const tw_save_options *how)
{
    tw_snapshot *snapshot = NULL;
    assert_ok(tw_snapshot_take("cuda", tensors, count, how, &snapshot, &fx.error));
    return snapshot;
}

static void a_snapshots_memory_is_reused_only_after_its_release(void **state)
{
    tw_snapshot *large = take_snapshot(4, NULL);
    fill(2);
    tw_snapshot *small = take_snapshot(1, NULL);
    const tw_snapshot_view *view = tw_snapshot_get(large);
    void *small_memory = tw_snapshot_get(small)->host_memory;
    assert_true(view->host_bytes == ALL_BYTES && view->copies[1].on_host);
    assert_memory_equal(tw_snapshot_get(small)->copies[0].memory, bytes, MATRIX_BYTES);
    assert_ok(tw_snapshot_save(large, transfer, "tw://b/m", &fx.error));
    assert_saved("tw://b/m", 1);

    tw_snapshot_close(small);
    tw_snapshot_release(large);
    tw_snapshot_release(large);
    assert_fails(tw_snapshot_save(large, transfer, "tw://b/m", &fx.error), TW_INVALID, "released");
    tw_snapshot *later[3];
    for (size_t i = 0; i < 3; i++) {
        later[i] = take_snapshot(1, NULL);
        assert_int_equal(tw_snapshot_get(later[i])->host_memory == small_memory, i == 0);
        assert_int_equal(tw_snapshot_get(later[i])->host_memory == view->host_memory, i == 1);
    }
    for (size_t i = 0; i < 3; i++) {
        tw_snapshot_close(later[i]);
    }
    tw_snapshot_free_idle();
    assert_memory_equal(view->host_memory, bytes, MATRIX_BYTES); /* it is still mapped */
    tw_snapshot_close(large);
}

static void a_snapshot_on_the_gpu_takes_the_callers_memory_or_its_own(void **state)
{
    tw_save_options how = {sizeof how, .snapshot_on_gpu = true};
    tw_snapshot *snapshot = NULL;
    for (size_t i = 0; i < 2; i++) {
        fill(i);
        snapshot = take_snapshot(4, &how);
        const tw_snapshot_view *view = tw_snapshot_get(snapshot);
        assert_true(view->host_bytes == BIAS_BYTES && !view->copies[0].on_host);
        assert_int_equal(view->copies[0].memory == how.gpu_memory, i);
        fill(99);
        assert_ok(tw_snapshot_save(snapshot, transfer, "tw://b/m", &fx.error));
        tw_snapshot_close(snapshot);
        assert_saved("tw://b/m", i);
        how.gpu_memory = pointer_to(memory.address + ALL_BYTES);
        how.gpu_memory_bytes = 2 * MATRIX_BYTES;
    }
    how.gpu_memory_bytes--;
    assert_fails(tw_snapshot_take("cuda", tensors, 4, &how, &snapshot, &fx.error), TW_INVALID,
                 "bytes of GPU memory");
    assert_ok(tw_snapshot_take("cpu", tensors + 2, 1, NULL, &snapshot, &fx.error));
    assert_fails(tw_snapshot_save(snapshot, transfer, "tw://b/m", &fx.error), TW_INVALID,
                 "different devices");
    tw_snapshot_close(snapshot);
    tw_snapshot_free_idle();
}

/* Starts a rank that stops once it has taken the bytes, and has given half of them back. */
static pid_t start_rank(uint64_t size)
{
    pid_t rank = fork();
    if (rank == 0) {
        if (budget_take(size, NULL) == TW_OK) {
            budget_give_back(size / 2);
            raise(SIGSTOP);
        }
        _exit(1);
    }
    int status = 0;
    assert_true(waitpid(rank, &status, WUNTRACED) == rank && WIFSTOPPED(status));
    return rank;
}

static void the_ranks_together_take_half_of_the_memory(void **state)
{
    setenv("LOCAL_WORLD_SIZE", "8", 1);
    setenv("SLURM_JOB_ID", text("%d", getpid()), 1);
    uint64_t quarter = align_down(memory_limit_bytes() / 2 / 4, MIB);
    assert_ok(budget_take(4 * quarter, &fx.error));
    assert_fails(budget_take(8 * MIB, &fx.error), TW_NO_MEMORY, "other ranks 0 MiB");
    budget_give_back(4 * quarter);

    pid_t ranks[] = {start_rank(2 * quarter), start_rank(2 * quarter)};
    tw_status too_much = budget_take(3 * quarter, NULL);
    tw_status the_rest = budget_take(2 * quarter, NULL);
    for (size_t i = 0; i < 2; i++) {
        kill(ranks[i], SIGKILL);
        waitpid(ranks[i], NULL, 0);
    }
    assert_true(too_much == TW_NO_MEMORY && the_rest == TW_OK);
    assert_ok(budget_take(2 * quarter, &fx.error));
    budget_give_back(4 * quarter);
    unsetenv("LOCAL_WORLD_SIZE");
    unsetenv("SLURM_JOB_ID");
}

static void wrong_tensors_are_refused(void **state)
{
    tensors[1].name = "a";
    assert_fails(save("tw://b/m"), TW_INVALID, "\"a\"");
    tensors[1].name = "b";
    tensors[1].size--;
    assert_fails(save("tw://b/m"), TW_INVALID, "\"b\"");
    tensors[1].size++;
    tensors[1].dtype = "float33";
    assert_fails(save("tw://b/m"), TW_INVALID, "float33");
    assert_absent("tw://b/m");
}

static void a_changed_header_is_read_or_refused_by_name(void **state)
{
    static const char header[] =
        "{\"__metadata__\":{\"k\":\"v\"},\"x\":{\"dtype\":\"F32\",\"shape\":[2,3],"
        "\"data_offsets\":[0,24]},\"y\":{\"dtype\":\"U8\",\"shape\":[],\"data_offsets\":[24,25]}}";
    static const char letters[] = "0199-.e\"[]{},:\\\xff";
    uint64_t seed = 7;
    size_t refused = 0;
    for (size_t i = 0; i < 1000; i++) {
        char file[8 + sizeof header - 1 + 25] = {(char)(sizeof header - 1)};
        memcpy(file + 8, header, sizeof header - 1);
        for (size_t change = 0; change < i % 3; change++) {
            file[next_random(&seed) % (sizeof file - 25)] =
                letters[next_random(&seed) % sizeof letters];
        }
        FILE *out = fopen(address_number(0), "we");
        assert_int_equal(fwrite(file, 1, sizeof file, out) + (size_t)fclose(out), sizeof file);
        tw_tensors *opened = NULL;
        if (tw_tensors_open(transfer, address_number(0), NULL, &opened, &fx.error) == TW_OK) {
            assert_int_equal(tw_tensors_get(opened, 0)->size + tw_tensors_get(opened, 1)->size, 25);
        } else {
            assert_true(i % 3 > 0 && strstr(fx.error.message, "m.safetensors: "));
            refused++;
        }
        tw_tensors_close(opened);
    }
    assert_true(refused > 500);
}

#define MODEL_TEST(name) cmocka_unit_test_setup_teardown(name, open_model, close_model)

int main(void)
{
    const struct CMUnitTest tests[] = {
        MODEL_TEST(host_and_gpu_tensors_come_back_cold_and_warm),
        MODEL_TEST(a_snapshot_gathers_many_small_tensors),
        STORE_TEST(threads_move_to_the_cores_next_to_the_gpu),
        MODEL_TEST(a_box_is_read_exactly),
        MODEL_TEST(chosen_files_give_their_metadata_and_statistics),
        MODEL_TEST(a_saver_writes_its_snapshot_and_not_later_changes),
        MODEL_TEST(a_failure_is_given_once_and_keeps_the_old_version),
        MODEL_TEST(a_snapshots_memory_is_reused_only_after_its_release),
        MODEL_TEST(a_snapshot_on_the_gpu_takes_the_callers_memory_or_its_own),
        cmocka_unit_test(the_ranks_together_take_half_of_the_memory),
        MODEL_TEST(wrong_tensors_are_refused),
        MODEL_TEST(a_changed_header_is_read_or_refused_by_name),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
