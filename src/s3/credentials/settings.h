/* What AWS's tools are configured with: variables, and the profiles in ~/.aws. */
#pragma once

#include "base/buffer.h"
#include "base/error.h"

/* Starts as zeros. It copies the variables, so threads never race with a program's setenv. */
typedef struct settings {
    buffer variables; /* each entry is a section, a name and a value, all terminated */
    buffer entries;
    buffer skipped; /* "; cannot read PATH: REASON" for each file that was passed over */
} settings;

/* A second call reads the files again. A file that cannot be read is skipped, as botocore does. A
 * profile that is named and missing is an error. */
tw_status settings_load(settings *s, tw_error *error);

/* The same without the files. */
tw_status settings_load_variables(settings *s, tw_error *error);
void settings_free(settings *s);

/* These give NULL for what is missing or empty. A nested name is like "s3.addressing_style". */
const char *settings_variable(const settings *s, const char *name);
const char *settings_value(const settings *s, const char *kind, const char *section,
                           const char *name);

/* The name of the profile in use. */
const char *settings_profile(const settings *s);

/* The variable, else the name in the profile in use. Either may be NULL. */
const char *settings_get(const settings *s, const char *variable, const char *name);
bool settings_flag(const settings *s, const char *variable, const char *name);

/* The endpoint that is configured for a service, "s3" or "sts"; or NULL for AWS's own. */
const char *settings_endpoint(const settings *s, const char *service);
const char *settings_region(const settings *s);

tw_status settings_checks_replies(const settings *s, bool *checks, tw_error *error);

/* Appends the name of AWS's own host for a service. */
void settings_aws_host(const settings *s, const char *service, const char *region, buffer *host);
