// Each function allocates in one way, and its figures are in its comment: bytes, blocks, and bytes left.
#define _GNU_SOURCE
#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

#define OWN __attribute__((noipa))
void *volatile kept;
static void *volatile handed[100];

// 100,000 in 100.
OWN void by_malloc(void) {
    for (int i = 0; i < 100; i++) free(kept = malloc(1000));
}

// 2,100 in 1; 2,100 left.
OWN void by_calloc(void) { kept = calloc(300, 7); }

// 10 + 5,000 + 300,000 in 3; 300,000 left, which a failure does not take away.
OWN void by_realloc(void) {
    kept = NULL;
    kept = realloc(kept, 10);
    kept = realloc(kept, 5000);
    kept = realloc(kept, 300000);
    if (realloc(kept, PTRDIFF_MAX)) abort();
}

// 640 + 1,280 + 2,560 in 3; 1,280 left.
OWN void aligned(void) {
    void *block;
    free(kept = aligned_alloc(64, 640));
    if (posix_memalign(&block, 256, 1280)) abort();
    free(kept = memalign(128, 2560));
    kept = block;
}

// 12 in 1; 12 left.
OWN void by_strdup(const char *text) { kept = strdup(text); }

// 0 in 1.
OWN void nothing(void) {
    free(kept = malloc(0));
    kept = malloc(PTRDIFF_MAX);
}

// 8,000,000 in 8, which are the peak.
OWN void spike(void) {
    for (int i = 0; i < 8; i++) handed[i] = malloc(1000000);
    for (int i = 0; i < 8; i++) free(handed[i]);
}

// 7,700 in 100, which the main thread frees.
OWN void *in_thread(void *unused) {
    for (int i = 0; i < 100; i++) handed[i] = malloc(77);
    return unused;
}

// 333 in 1; 333 left. What it frees is its parent's, and stays so.
OWN void in_child(void) {
    free(kept);
    kept = malloc(333);
}

// 64 * 4 in 4 frames; its frame is aligned at run time, so the stack pointer does not lead out of it.
OWN void realigned(int depth, int length) {
    _Alignas(64) volatile char line[64];
    volatile char more[length];
    line[0] = more[0] = 0;
    free(kept = malloc(64));
    if (depth > 1) realigned(depth - 1, length + 16);
    line[1] = line[0] + more[0];
}

int main(int argc, char **argv) {
    pthread_t thread;
    by_malloc();
    by_calloc();
    by_realloc();
    aligned();
    nothing();
    realigned(4, argc);
    spike();
    pthread_create(&thread, NULL, in_thread, NULL);
    pthread_join(thread, NULL);
    for (int i = 0; i < 100; i++) free(handed[i]);
    by_strdup("eleven long");
    if (argc > 1 && !strcmp(argv[1], "fork")) {
        if (fork() == 0) in_child(), _exit(0);
        wait(NULL);
    }
    if (argc > 1 && !strcmp(argv[1], "killed")) raise(SIGKILL);
}
