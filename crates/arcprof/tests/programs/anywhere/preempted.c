/* Preloaded into arcprof, holds it up once while it changes a period, as a busy machine may. */
#define _GNU_SOURCE
#include <linux/perf_event.h>
#include <sys/syscall.h>
#include <unistd.h>

int ioctl(int descriptor, unsigned request, void *argument) {
    static int changes;
    if (request == PERF_EVENT_IOC_PERIOD && ++changes == 100) usleep(40000);
    return syscall(SYS_ioctl, descriptor, request, argument);
}
