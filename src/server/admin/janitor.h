#pragma once

/* A thread's work, given the service: it closes idle segments, removes abandoned uploads, and
 * compacts, until the service's `compaction` task is cancelled. */
void *janitor_work(void *argument);
