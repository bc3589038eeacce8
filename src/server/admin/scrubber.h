/* The thread that reads every stored byte now and then, so that damage shows while a backup still
 * has the object. It only reports; `tensorwell check --repair` acts. */
#pragma once

/* The argument is the service. It ends when the janitor does. */
void *scrubber_work(void *argument);
