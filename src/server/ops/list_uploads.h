/* ListMultipartUploads and ListParts. The uploads' rows lie in the order of their ids and a page is
 * in that of their keys, so a listing reads all of a bucket's uploads, and keeps the first ones. */
#pragma once

#include "server/http/request.h"

step_fn list_uploads, list_parts;
