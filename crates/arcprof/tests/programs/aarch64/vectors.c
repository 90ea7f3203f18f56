/* Holds values in the scalable vector registers, which any system call would discard, until arcprof
   has had the thread make one in order to stop it for its samples. */
#include "anywhere/outgrow.h"
#include <pthread.h>
#include <sys/syscall.h>
#include <unistd.h>

static volatile int is_done;

static void *watch(void *unused) {
    for (int i = 0; i < 400 && !(own_status("SigIgn:", 16) >> 32 & 1); i++) usleep(5000);
    is_done = 1;
    return unused;
}

/* Not 0 if a lane has changed. */
static KEEP long hold(void) {
    long changed;
    __asm__ volatile("dup z5.d, #42\n ptrue p3.d\n"
                     "1: ldr %w0, %1\n cbz %w0, 1b\n"
                     "cmpeq p1.d, p3/z, z5.d, #0\n"
                     "cntp %0, p3, p3.d\n cntd x9\n sub %0, x9, %0\n"
                     "cntp x9, p3, p1.d\n add %0, %0, x9"
                     : "=&r"(changed)
                     : "Q"(is_done)
                     : "x9", "z5", "p1", "p3", "cc");
    return changed;
}

/* No copy holds its frame, and no frame pointer leads past it. */
static KEEP long deep(void) {
    volatile char bytes[100000];
    bytes[0] = 0;
    return hold() + bytes[0];
}

int main(void) {
    pthread_t thread;
    /* Creating a thread gives the signal a handler, which would spare it the call. */
    pthread_create(&thread, NULL, watch, NULL);
    syscall(SYS_rt_sigaction, 33, (long[4]){0}, NULL, 8);
    puts(deep() ? "changed" : own_status("SigIgn:", 16) >> 32 & 1 ? "ok" : "no call was made");
}
