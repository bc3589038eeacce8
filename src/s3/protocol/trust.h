/* The certificate authorities that connections trust. */
#pragma once

#include <curl/curl.h>

/* Makes a handle trust the authorities in this file alone; with NULL, those in libcurl's default
 * file. The path must outlive the handle. */
void trust_bundle(CURL *handle, const char *path);
