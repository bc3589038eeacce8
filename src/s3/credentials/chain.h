/* The provider chain, in the order of AWS's tools: variables, a profile's role, web
 * identity, a profile's keys, `credential_process`, a container's role, the instance's role. */
#pragma once

#include "s3/credentials/provider.h"

/* Finding none is no error: a public bucket needs none. A provider that is configured and fails is
 * one: TW_IO if that may pass. */
tw_status providers_find(const provider *p, tw_error *error);
