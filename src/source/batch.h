/* A batch makes many changes to the store in one commit. tensorwell.h describes it. */
#pragma once

#include "source/kind.h"

tw_status batch_adopt(source_context *c, slice handover, tw_error *error);

/* It fills `handover`, which is empty, if the batch hands over. */
tw_status batch_end(source_context *c, buffer *handover, tw_error *error);
