/* Putting, getting and deleting a policy. auth/policy.h says which ones are taken. */
#pragma once

#include "server/http/request.h"

step_fn get_policy, put_policy, delete_policy, get_policy_status;
