/* AWS Signature Version 2, which boto3 still uses by default for presigned addresses and forms. */
#pragma once

#include "server/http/request.h"

/* Whether `signature`, in base64, is the secret's for this text. */
bool sigv2_matches(slice secret, slice text, slice signature);

/* The same for a request. `time` is its Date, or a presigned address's Expires. */
bool sigv2_matches_request(slice secret, const request *r, slice time, slice signature);
