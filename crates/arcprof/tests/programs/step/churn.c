/* Threads and processes come and go in every way, and some still run when the program ends. */
#include <pthread.h>
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

static char **arguments;

__attribute__((noinline)) void work(void) { __asm__ volatile("nop"); }

static void *brief(void *unused) {
    work();
    return unused;
}

static void *breed(void *unused) {
    for (pthread_t thread;; pthread_join(thread, 0)) pthread_create(&thread, 0, (void *)getpid, 0);
}

static void *spin(void *unused) {
    pthread_setcanceltype(PTHREAD_CANCEL_ASYNCHRONOUS, 0);
    for (volatile int i = 0;; i++) {}
}

static void *replace(void *unused) {
    usleep(2000);
    execl(arguments[0], arguments[0], "again", (char *)0);
    abort();
}

int main(int argc, char **argv) {
    pthread_t threads[40];
    arguments = argv;
    for (int i = 0; i < 40; i++) pthread_create(&threads[i], 0, brief, 0);
    for (int i = 0; i < 40; i++) pthread_join(threads[i], 0);
    pthread_create(&threads[0], 0, spin, 0);
    usleep(2000);
    pthread_cancel(threads[0]);
    pthread_join(threads[0], 0);
    for (int i = 0; i < 3; i++) pthread_create(&threads[i], 0, i ? breed : spin, 0);
    if (argc > 1) return 5;

    int status;
    posix_spawn(0, argv[0], 0, 0, (char *[]){argv[0], "child", 0}, 0);
    if (wait(&status) < 0 || WEXITSTATUS(status) != 5) abort();
    pthread_create(&threads[0], 0, replace, 0);
    pthread_exit(0);
}
