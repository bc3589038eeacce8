/* Plain files as a source: each sample is a file of its own, with no checksum. */
#pragma once

#include "source/kind.h"

extern const source_ops files_source;
