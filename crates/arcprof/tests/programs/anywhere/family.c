/* Uses 0.1 s of CPU time in each of the main thread, a forked child and a program that a thread
   executes, and 0.2 s in a thread. With an argument, first waits for its input to end. */
#include "burn.h"
#include <pthread.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

static pthread_barrier_t start;

KEEP void in_main(void) { BURN(0.1); }
KEEP void in_child(void) { BURN(0.1); }
KEEP void after_exec(void) { BURN(0.1); }
KEEP void *in_old_thread(void *unused) {
    pthread_setname_np(pthread_self(), "veteran");
    pthread_barrier_wait(&start);
    BURN(0.2);
    return unused;
}
KEEP void *in_new_thread(void *program) {
    BURN(0.1);
    execl(program, program, "again", NULL);
    return NULL;
}

int main(int argc, char **argv) {
    if (argc > 1 && !strcmp(argv[1], "again")) {
        after_exec();
        puts("done");
        return 7;
    }
    pthread_t thread;
    pthread_barrier_init(&start, NULL, 2);
    pthread_create(&thread, NULL, in_old_thread, NULL);
    if (argc > 1) {
        puts("ready");
        fflush(stdout);
        while (getchar() != EOF) {}
    }
    pthread_barrier_wait(&start);
    in_main();
    pthread_join(thread, NULL);
    if (!fork()) {
        in_child();
        _exit(0);
    }
    wait(NULL);
    pthread_create(&thread, NULL, in_new_thread, argv[0]);
    pthread_join(thread, NULL);
    return 1;
}
