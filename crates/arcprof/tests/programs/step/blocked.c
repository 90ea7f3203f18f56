/* A worker with all signals but one blocked runs libc's code, takes signals and loads a library.
 * Its mask and the handler for SIGTRAP must survive. */
#include <dlfcn.h>
#include <pthread.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>

static volatile sig_atomic_t handled;
static void count(int number) { handled++; }

static void *worker(void *unused) {
    char text[64];
    sigset_t mask;
    sigfillset(&mask);
    sigdelset(&mask, SIGUSR1);
    pthread_sigmask(SIG_SETMASK, &mask, 0);
    snprintf(text, sizeof text, "%5d %-8s %#lx %.3f %c", 1, "two", 3ul, 4.0, '5');
    for (int i = 0; i < 3; i++) raise(SIGUSR1);
    dlclose(dlopen("libm.so.6", RTLD_NOW));
    pthread_sigmask(SIG_SETMASK, 0, &mask);
    printf("%s %d %d\n", text, sigismember(&mask, SIGTRAP), sigismember(&mask, SIGILL));
    return 0;
}

int main(void) {
    pthread_t thread;
    signal(SIGTRAP, count);
    signal(SIGUSR1, count);
    pthread_create(&thread, 0, worker, 0);
    pthread_join(thread, 0);
    raise(SIGTRAP);
    printf("%d\n", handled);
}
