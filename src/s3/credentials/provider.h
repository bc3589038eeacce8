/* The providers of credentials that run a command or ask a service. chain.h chooses among them. */
#pragma once

#include "base/task.h"
#include "s3/credentials/credentials.h"
#include "s3/credentials/settings.h"

typedef struct provider {
    const settings *settings;
    interrupter stop;
    credentials *found; /* zeros at first */
} provider;

/* process.c */
tw_status provide_from_process(const provider *p, const char *command, tw_error *error);

/* roles.c. Assuming a role replaces the credentials that were found. */
tw_status provide_from_web_identity(const provider *p, const char *token_file, const char *role,
                                    const char *session, tw_error *error);
tw_status provide_by_assuming(const provider *p, const char *profile, tw_error *error);
tw_status provide_from_container(const provider *p, tw_error *error);

/* TW_NOT_FOUND if this is no instance, or it has no role. */
tw_status provide_from_instance(const provider *p, tw_error *error);
