/* Counts SIGUSR1, and SIGRTMIN and SIGTERM together, until its input ends. With the argument `send`,
   it first sends every signal that it can survive to its parent, and one to its whole group. With
   `apart`, it makes a group of its own. */
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

static volatile sig_atomic_t counts[NSIG];

static void count(int number) {
    counts[number]++;
    if (number == SIGUSR1) write(1, "usr1\n", 5);
    if (number == SIGTERM) write(1, "term\n", 5);
}

int main(int argc, char **argv) {
    int to_parent[] = {SIGUSR1, SIGUSR2, SIGALRM, SIGVTALRM, SIGPROF, SIGIO, SIGPWR,
                       SIGXCPU, SIGABRT, SIGTRAP, SIGSYS, SIGRTMIN, SIGRTMAX};
    signal(SIGUSR1, count);
    signal(SIGRTMIN, count);
    signal(SIGTERM, count);
    if (argc > 1 && !strcmp(argv[1], "apart")) setpgid(0, 0);
    if (argc > 1 && !strcmp(argv[1], "send")) {
        for (unsigned i = 0; i < sizeof to_parent / sizeof *to_parent; i++) kill(getppid(), to_parent[i]);
        kill(0, SIGRTMIN);
    }
    write(1, "ready\n", 6);
    while (getchar() != EOF) {}
    printf("%d %d\n", counts[SIGUSR1], counts[SIGRTMIN] + counts[SIGTERM]);
}
