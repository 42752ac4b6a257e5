/* Asking the system about an address that may not be the host's. */
#ifndef ML_BASE_OS_ADDRESS_H
#define ML_BASE_OS_ADDRESS_H

#include <stdbool.h>

/* Whether the byte there is known to be readable. It never faults. */
bool ml_os_can_read(const void *address);

#endif
