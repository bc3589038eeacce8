/* Which transport is named, from what UCX says of a connection. */
#include "support.h"

#include "rdma/rdma.h"

#define LANE(name, roles)                                                                          \
    "#      lane[1]:  2:" name ".0 md[2]     -> md[2]/x/sysdev[255]" roles "\n"
#define HEAD "# UCP endpoint\n#    peer: <no debug data>\n#      lane[0]: cm rdmacm\n"

static void the_lane_that_carries_puts_is_named(void **state)
{
    static const struct {
        const char *text, *name;
        rdma_kind kind;
    } cases[] = {
        {HEAD LANE("tcp/lo", " am am_bw#0 wireup"), "tcp/lo", RDMA_TCP},
        {HEAD LANE("tcp/ib0.8001", " seg 8192 rma_bw#0 am"), "tcp/ib0.8001", RDMA_TCP},
        {HEAD LANE("sysv/memory", " am keepalive") LANE("tcp/lo", " rma_bw#0 wireup"),
         "sysv/memory", RDMA_SHM},
        {HEAD LANE("tcp/eth0", " am") LANE("rc_verbs/rxe0:1", ""), "rc_verbs/rxe0:1", RDMA_VERBS},
        {HEAD LANE("cuda_ipc/cuda", " rma_bw#0") LANE("rc_mlx5/mlx5_0:1", " rma_bw#1 am"),
         "rc_mlx5/mlx5_0:1", RDMA_VERBS},
        {HEAD LANE("ud_verbs/mlx5_0:1", " keepalive") LANE("tcp/eth0", " am"), "tcp/eth0",
         RDMA_TCP},
        {HEAD, "unknown", RDMA_TCP},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        rdma_transport found = rdma_transport_parse(slice_of(cases[i].text));
        assert_string_equal(found.name, cases[i].name);
        assert_int_equal(found.kind, cases[i].kind);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_lane_that_carries_puts_is_named)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
