#pragma once

#include <malloc.h>

namespace numcheck {

/// Returns freed memory to the system. Small blocks otherwise stay with the thread that allocated
/// them, where the next stage's large arrays cannot use them.
inline void release_freed_memory() {
#ifdef __GLIBC__
  malloc_trim(0);
#endif
}

}  // namespace numcheck
