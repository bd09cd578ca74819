/* <sys/syscall.h>, with the calls that are newer than the oldest headers we build with. They have
 * one number on all architectures. A kernel may lack them too, so each caller copes with ENOSYS. */
#pragma once

#include <sys/syscall.h>

#ifndef SYS_pidfd_send_signal
#define SYS_pidfd_send_signal 424
#endif
#ifndef SYS_pidfd_open
#define SYS_pidfd_open 434
#endif
#ifndef SYS_close_range
#define SYS_close_range 436
#endif
