#include "s3/credentials/chain.h"

#include <stdio.h>
#include <strings.h>

#define CHAIN_MAX_ROLES 8

static const char *variable(const provider *p, const char *name)
{
    return settings_variable(p->settings, name);
}

static const char *value(const provider *p, const char *profile, const char *name)
{
    return settings_value(p->settings, "profile", profile, name);
}

/* Ends a provider's turn: names it, in the credentials or in the error. */
static tw_status conclude(const provider *p, tw_status status, const char *origin,
                          const char *profile, tw_error *error)
{
    credentials *c = p->found;
    snprintf(c->origin, sizeof c->origin, profile ? "%s \"%s\"" : "%s", origin, profile);
    status = status == TW_OK ? credentials_check(c, error) : status;
    if (status != TW_OK && status != TW_CANCELLED) {
        error_prefix(error, "cannot get credentials from %s", c->origin);
    }
    return status;
}

static void set_keys(credentials *c, const char *access_key, const char *secret, const char *token)
{
    buffer_set(&c->access_key, slice_of(access_key ? access_key : ""));
    buffer_set(&c->secret_key, slice_of(secret ? secret : ""));
    buffer_set(&c->token, slice_of(token ? token : ""));
}

static tw_status from_variables(const provider *p, tw_error *error)
{
    set_keys(p->found, variable(p, "AWS_ACCESS_KEY_ID"), variable(p, "AWS_SECRET_ACCESS_KEY"),
             variable(p, "AWS_SESSION_TOKEN"));
    return conclude(p, TW_OK, "AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY", NULL, error);
}

static tw_status from_container(const provider *p, tw_error *error)
{
    return conclude(p, provide_from_container(p, error), "the container's role", NULL, error);
}

static tw_status from_instance(const provider *p, tw_error *error)
{
    tw_status status = settings_flag(p->settings, "AWS_EC2_METADATA_DISABLED", NULL)
                           ? fail(error, TW_NOT_FOUND, "AWS_EC2_METADATA_DISABLED is set")
                           : provide_from_instance(p, error);
    return conclude(p, status, "the instance's role", NULL, error);
}

/* What a profile gives without assuming a role with other credentials; perhaps nothing. */
static tw_status from_profile_alone(const provider *p, const char *profile, tw_error *error)
{
    const char *token_file = value(p, profile, "web_identity_token_file");
    const char *access_key = value(p, profile, "aws_access_key_id");
    const char *command = value(p, profile, "credential_process");
    tw_status status = TW_OK;
    if (token_file) {
        status = provide_from_web_identity(p, token_file, value(p, profile, "role_arn"),
                                           value(p, profile, "role_session_name"), error);
    } else if (access_key) {
        set_keys(p->found, access_key, value(p, profile, "aws_secret_access_key"),
                 value(p, profile, "aws_session_token"));
    } else if (command) {
        status = provide_from_process(p, command, error);
    } else if (value(p, profile, "sso_account_id") || value(p, profile, "login_session")) {
        status = fail(error, TW_UNSUPPORTED,
                      "it signs in through a browser; use a second profile with "
                      "`credential_process = aws configure export-credentials --profile %s`",
                      profile);
    } else {
        return TW_OK;
    }
    return conclude(p, status, "the profile", profile, error);
}

static bool assumes_role(const provider *p, const char *profile)
{
    return value(p, profile, "role_arn") && !value(p, profile, "web_identity_token_file");
}

static tw_status from_named_source(const provider *p, const char *profile, tw_error *error)
{
    static const struct {
        const char *name;
        tw_status (*provide)(const provider *p, tw_error *error);
    } sources[] = {{"Environment", from_variables},
                   {"EcsContainer", from_container},
                   {"Ec2InstanceMetadata", from_instance}};
    const char *name = value(p, profile, "credential_source");
    for (size_t i = 0; name && i < COUNT_OF(sources); i++) {
        if (strcasecmp(name, sources[i].name) == 0) {
            return sources[i].provide(p, error);
        }
    }
    return fail(error, TW_INVALID,
                "the profile \"%s\" has a role_arn, so it needs a source_profile, or a "
                "credential_source of Environment, EcsContainer or Ec2InstanceMetadata",
                profile);
}

/* Follows `source_profile` to some credentials, and assumes each role on the way back. */
static tw_status from_role_chain(const provider *p, const char *profile, tw_error *error)
{
    const char *chain[CHAIN_MAX_ROLES];
    size_t count = 0;
    do {
        if (count == CHAIN_MAX_ROLES) {
            return fail(error, TW_INVALID,
                        "the source_profile of \"%s\" leads in a circle, or through over %d roles",
                        chain[0], CHAIN_MAX_ROLES);
        }
        chain[count++] = profile;
        profile = value(p, profile, "source_profile");
    } while (profile && assumes_role(p, profile) && !value(p, profile, "aws_access_key_id"));
    if (profile) {
        TRY(from_profile_alone(p, profile, error));
    } else {
        TRY(from_named_source(p, chain[count - 1], error));
    }
    if (!credentials_exist(p->found)) {
        return fail(error, TW_DENIED, "the source_profile \"%s\" has no credentials%.*s", profile,
                    SLICE_ARG(buffer_slice(&p->settings->skipped)));
    }
    while (count-- > 0) {
        TRY(conclude(p, provide_by_assuming(p, chain[count], error), "the role of the profile",
                     chain[count], error));
    }
    return TW_OK;
}

tw_status providers_find(const provider *p, tw_error *error)
{
    const char *profile = settings_profile(p->settings);
    const char *token_file = variable(p, "AWS_WEB_IDENTITY_TOKEN_FILE");
    if (variable(p, "AWS_ACCESS_KEY_ID")) {
        return from_variables(p, error);
    }
    if (assumes_role(p, profile)) {
        return from_role_chain(p, profile, error);
    }
    if (token_file) {
        tw_status status = provide_from_web_identity(
            p, token_file, settings_get(p->settings, "AWS_ROLE_ARN", "role_arn"),
            settings_get(p->settings, "AWS_ROLE_SESSION_NAME", "role_session_name"), error);
        return conclude(p, status, "AWS_WEB_IDENTITY_TOKEN_FILE", NULL, error);
    }
    TRY(from_profile_alone(p, profile, error));
    if (credentials_exist(p->found)) {
        return TW_OK;
    }
    if (variable(p, "AWS_CONTAINER_CREDENTIALS_RELATIVE_URI") ||
        variable(p, "AWS_CONTAINER_CREDENTIALS_FULL_URI")) {
        return from_container(p, error);
    }
    tw_status status = from_instance(p, error);
    if (status != TW_NOT_FOUND) {
        return status;
    }
    snprintf(p->found->origin, sizeof p->found->origin, "%.*s",
             SLICE_ARG(buffer_slice(&p->settings->skipped)));
    return TW_OK;
}
