/* Runs for 0.2 s, sleeps for 0.3 s, and waits 0.2 s for a thread that waits for a timeout.
   Prints how often that thread left the CPU. */
#include "burn.h"
#include <pthread.h>
#include <stdio.h>
#include <sys/epoll.h>
#include <sys/resource.h>
#include <unistd.h>

static int result = -1;

KEEP void worker(void) { BURN(0.2); }
KEEP void sleeper(void) {
    usleep(300000);
    NO_TAIL_CALL;
}
KEEP void *poller(void *unused) {
    struct epoll_event event;
    result = epoll_wait(epoll_create1(0), &event, 1, 200);
    struct rusage usage;
    getrusage(RUSAGE_THREAD, &usage);
    printf("%ld\n", usage.ru_nvcsw);
    return unused;
}
KEEP void joiner(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, poller, NULL);
    pthread_join(thread, NULL);
}

int main(void) {
    worker();
    sleeper();
    joiner();
    return result;
}
