#include "support.h"

#include "s3/protocol/endpoint.h"

/* The expected names are what botocore 1.43's endpoint rules give. */
static void the_hosts_of_each_partition(void **state)
{
    static const struct {
        const char *service;
        const char *region;
        bool fips;
        bool dual_stack;
        const char *host;
    } cases[] = {
        {"s3", "eu-west-3", false, false, "s3.eu-west-3.amazonaws.com"},
        {"sts", "eu-west-3", false, true, "sts.eu-west-3.api.aws"},
        {"s3", "eusc-de-east-1", false, false, "s3.eusc-de-east-1.amazonaws.eu"},
        {"sts", "eusc-de-east-1", false, true, "sts.eusc-de-east-1.api.amazonwebservices.eu"},
        {"s3", "cn-north-1", false, false, "s3.cn-north-1.amazonaws.com.cn"},
        {"sts", "cn-north-1", false, true, "sts.cn-north-1.api.amazonwebservices.com.cn"},
        {"s3", "us-gov-west-1", false, false, "s3.us-gov-west-1.amazonaws.com"},
        {"sts", "us-gov-west-1", false, true, "sts.us-gov-west-1.api.aws"},
        {"s3", "us-iso-east-1", false, false, "s3.us-iso-east-1.c2s.ic.gov"},
        {"sts", "us-iso-east-1", false, true, "sts.us-iso-east-1.api.aws.ic.gov"},
        {"s3", "us-isob-east-1", false, false, "s3.us-isob-east-1.sc2s.sgov.gov"},
        {"sts", "us-isob-east-1", false, true, "sts.us-isob-east-1.api.aws.scloud"},
        {"s3", "eu-isoe-west-1", false, false, "s3.eu-isoe-west-1.cloud.adc-e.uk"},
        {"sts", "eu-isoe-west-1", false, true, "sts.eu-isoe-west-1.api.cloud-aws.adc-e.uk"},
        {"s3", "us-isof-south-1", false, false, "s3.us-isof-south-1.csp.hci.ic.gov"},
        {"sts", "us-isof-south-1", false, true, "sts.us-isof-south-1.api.aws.hci.ic.gov"},
        {"s3", "eu-west-3", true, true, "s3-fips.dualstack.eu-west-3.amazonaws.com"},
        {"sts", "eu-west-3", true, false, "sts-fips.eu-west-3.amazonaws.com"},
        {"s3", "eusc-de-east-1", true, true, "s3-fips.dualstack.eusc-de-east-1.amazonaws.eu"},
        {"sts", "eusc-de-east-1", true, false, "sts-fips.eusc-de-east-1.amazonaws.eu"},
        {"s3", "us-gov-west-1", true, true, "s3-fips.dualstack.us-gov-west-1.amazonaws.com"},
        {"sts", "us-gov-west-1", true, false, "sts.us-gov-west-1.amazonaws.com"},
        {"sts", "eusc-de-east-1", false, false, "sts.eusc-de-east-1.amazonaws.eu"},
        {"sts", "us-gov-west-1", true, true, "sts-fips.us-gov-west-1.api.aws"},
    };
    for (size_t i = 0; i < COUNT_OF(cases); i++) {
        buffer host = {0};
        endpoint_aws_host(cases[i].service, cases[i].region, cases[i].fips, cases[i].dual_stack,
                          &host);
        assert_string_equal(buffer_text(&host), cases[i].host);
        buffer_free(&host);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_hosts_of_each_partition)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
