// Two threads make many allocations, of which `small` makes 96,000,000 bytes and `leak` leaves 40,000,000.
#include <pthread.h>
#include <stdlib.h>

#define OWN __attribute__((noipa))
_Thread_local void *volatile kept;

OWN void small(void) {
    for (int i = 0; i < 500; i++) free(kept = malloc(48));
}

OWN void leak(void) { kept = malloc(10000); }

OWN void *work(void *unused) {
    for (int round = 0; round < 2000; round++) small(), leak();
    return unused;
}

int main(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, work, NULL);
    work(NULL);
    pthread_join(thread, NULL);
}
