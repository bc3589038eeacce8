#include "feed/readers/kinds.h"

extern const reader_ops files_reader;

const reader_ops *const readers[] = {&files_reader, NULL};
