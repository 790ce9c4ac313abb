// Text files as editors save them.
#ifndef BSP_TUNING_ENCODING_H
#define BSP_TUNING_ENCODING_H

#include "base/host.h"

// Appends the file as UTF-8, without byte order marks, and with "\n" after each line. It may be
// UTF-16, and end its lines in any way. A NUL becomes '?', so that none hides the rest.
void bsp_text_decode(const void *data, size_t bytes, bsp_text *out);

#endif
