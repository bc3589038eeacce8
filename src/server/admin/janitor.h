#pragma once

/* A thread's work, given the server: it closes idle segments, removes abandoned uploads, and
 * compacts, until the server's `compaction` task is cancelled. */
void *janitor_work(void *argument);
