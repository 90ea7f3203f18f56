/* Uses both of glibc's own signals on a busy thread: changes its user, and cancels it. Then it
 * works on. Exits with 0 if the thread was cancelled and has cleaned up. */
#include "spin.h"
#include <pthread.h>
#include <unistd.h>

static volatile int is_running, has_cleaned_up;

static void clean_up(void *unused) { has_cleaned_up = 1; }

KEEP void *endless(void *unused) {
    pthread_cleanup_push(clean_up, 0);
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, 0);
    for (is_running = 1;;) {}
    pthread_cleanup_pop(0);
}

KEEP void afterwards(void) { SPIN(200000000); }

int main(void) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, 0, endless, 0);
    while (!is_running) usleep(1000);
    for (int i = 0; i < 5; i++)
        if (setuid(getuid())) return 1;
    pthread_cancel(thread);
    pthread_join(thread, &result);
    afterwards();
    return result != PTHREAD_CANCELED || !has_cleaned_up;
}
