#include "s3/protocol/endpoint.h"

#include "s3/protocol/http.h"

#include <ctype.h>
#include <strings.h>

tw_status endpoint_parse(const char *url, endpoint *e, tw_error *error)
{
    if (strpbrk(url, "@?# ") || !http_is_printable(slice_of(url))) {
        return fail(error, TW_INVALID, "the endpoint's URL must have no user, query or space");
    }
    bool secure = strncasecmp(url, "https://", 8) == 0;
    e->scheme = secure ? "https://" : "http://";
    size_t skip = strlen(e->scheme);
    if (strncasecmp(url, e->scheme, skip) != 0 || strcspn(url + skip, "/") == 0) {
        return fail(error, TW_INVALID,
                    "the endpoint is \"%s\"; expected a URL like https://host or http://host:9000",
                    url);
    }
    e->host = (slice){url + skip, strcspn(url + skip, "/")};
    e->path = slice_of(e->host.data + e->host.size);
    while (slice_ends_with(e->path, slice_of("/"))) {
        e->path.size--;
    }
    slice own_port = slice_of(secure ? ":443" : ":80");
    e->host.size -= slice_ends_with(e->host, own_port) ? own_port.size : 0;
    return TW_OK;
}

bool region_is_valid(slice name)
{
    for (size_t i = 0; i < name.size; i++) {
        if (!isalnum((uint8_t)name.data[i]) && name.data[i] != '-' && name.data[i] != '_') {
            return false;
        }
    }
    return name.size > 0 && name.size < REGION_BYTES;
}

/* A group of regions with a domain of its own, as in botocore's partitions.json. */
typedef struct partition {
    const char *region_prefix;
    const char *domain;
    const char *dual_stack_domain; /* S3 has a label in `domain` instead */
    bool sts_is_fips;              /* its usual STS host is the FIPS one */
} partition;

static const partition partitions[] = {
    {"cn-", "amazonaws.com.cn", "api.amazonwebservices.com.cn"},
    {"eusc-", "amazonaws.eu", "api.amazonwebservices.eu"},
    {"eu-isoe-", "cloud.adc-e.uk", "api.cloud-aws.adc-e.uk"},
    {"us-gov-", "amazonaws.com", "api.aws", true},
    {"us-iso-", "c2s.ic.gov", "api.aws.ic.gov"},
    {"us-isob-", "sc2s.sgov.gov", "api.aws.scloud"},
    {"us-isof-", "csp.hci.ic.gov", "api.aws.hci.ic.gov"},
    {"", "amazonaws.com", "api.aws"},
};

void endpoint_aws_host(const char *service, const char *region, bool fips, bool dual_stack,
                       buffer *host)
{
    const partition *p = partitions;
    while (!slice_starts_with(slice_of(region), slice_of(p->region_prefix))) {
        p++;
    }
    if (strcmp(service, "s3") == 0) {
        buffer_printf(host, "s3%s%s.%s.%s", fips ? "-fips" : "", dual_stack ? ".dualstack" : "",
                      region, p->domain);
    } else {
        buffer_printf(host, "%s%s.%s.%s", service,
                      fips && (dual_stack || !p->sts_is_fips) ? "-fips" : "", region,
                      dual_stack ? p->dual_stack_domain : p->domain);
    }
}
