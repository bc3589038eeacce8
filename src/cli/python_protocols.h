/* Has the Python package read the addresses of fsspec, such as gs://, for the commands. */
#pragma once

/* It starts nothing before such an address is used. */
void python_protocols_register(void);
