/* A library with a thread-local and an SDT marker that has a semaphore, or with -DPROGRAM its user. */
#include "spin.h"

#ifdef PROGRAM
#include <pthread.h>
#include <stdio.h>

int serve(int);
KEEP int dotted(int n) __asm__("app.dotted");
KEEP int dotted(int n) { return n; }

static void *work(void *n) { return (void *)(long)serve((long)n); }

int main(void) {
    pthread_t thread;
    serve(1), serve(2);
    pthread_create(&thread, 0, work, (void *)10);
    pthread_join(thread, 0);
    return dotted(0);
}
#else
#define _SDT_HAS_SEMAPHORES 1
#include <sys/sdt.h>

__attribute__((section(".probes"), visibility("hidden"))) volatile unsigned short shop_sold_semaphore;
__thread int subtotal;

KEEP int report(void) { return subtotal; }

int serve(int n) {
    subtotal += n;
    if (shop_sold_semaphore) STAP_PROBE2(shop, sold, n, -2L * n);
    return report() + 1;
}
#endif
