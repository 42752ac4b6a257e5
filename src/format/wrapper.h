/* A plain pickle that has no tensor of its own. Some libraries, such as skorch, call torch.save on
 * a buffer and pickle its bytes. Such a file opens, so that the bytes can be had, and does not
 * load. */
#ifndef ML_FORMAT_WRAPPER_H
#define ML_FORMAT_WRAPPER_H

#include "format/reading.h"

/* The number that starts a legacy file, as protocol 2 writes it. */
#define ML_LEGACY_MAGIC "\x6c\xfc\x9c\x46\xf9\x20\x6a\xa8\x50\x19"

/* Sets `contents->unloadable` if a value holds a checkpoint as bytes, and else refuses the file. */
maploc_status ml_judge_tensorless(ml_reading *reading, ml_contents *contents, maploc_error *error);

#endif
