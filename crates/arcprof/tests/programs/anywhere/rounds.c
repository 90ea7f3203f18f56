/* usage: rounds bursts|threads|processes ROUNDS
 * Works in pieces that are shorter than a sampling period, and prints the CPU time of each function. */
#include "burn.h"
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

enum { PARSE, RENDER, DISPATCH, REQUEST, STEADY, FUNCTIONS };
static const char *names[] = {"parse", "render", "dispatch", "request", "steady"};
static double *seconds;

#define WORK(name, index)                                                                          \
    KEEP void name(double wanted) {                                                                \
        double start = cpu_seconds(), now;                                                         \
        do SPIN(40000);                                                                            \
        while ((now = cpu_seconds()) < start + wanted);                                            \
        seconds[index] += now - start;                                                             \
    }
WORK(parse, PARSE)
WORK(render, RENDER)
WORK(dispatch, DISPATCH)
WORK(request, REQUEST)
WORK(steady, STEADY)

static void *serve(void *unused) {
    request(0.0003);
    return unused;
}

int main(int argc, char **argv) {
    int rounds = atoi(argv[2]), has_bursts = !strcmp(argv[1], "bursts");
    seconds = mmap(NULL, 4096, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    for (int i = 0; i < rounds; i++) {
        pthread_t thread;
        if (has_bursts) {
            parse(0.0004);
            render(0.0004);
            usleep(1000 + rand() % 200);
        } else if (dispatch(0.0003), !strcmp(argv[1], "threads")) {
            pthread_create(&thread, NULL, serve, NULL);
            pthread_join(thread, NULL);
        } else if (fork()) {
            wait(NULL);
        } else {
            serve(NULL);
            _exit(0);
        }
    }
    if (!has_bursts) steady(rounds * 0.0003);
    for (int i = 0; i < FUNCTIONS; i++)
        if (seconds[i]) printf("%s %f\n", names[i], seconds[i]);
}
