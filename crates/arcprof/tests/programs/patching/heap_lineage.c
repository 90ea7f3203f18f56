// Fills a block of 30,000,000 bytes, and forks a child that fills 10,000,000 outside the heap. Then
// it runs the program that it is given.
#include "spin.h"
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

void *volatile kept;

KEEP void before_exec(void) { kept = memset(malloc(30000000), 1, 30000000); }
KEEP void after_exec(void) { kept = malloc(700); }

// Each new stack waits for arcprof, which looks at a new process between two answers.
KEEP void in_child(void) {
    memset(mmap(NULL, 10000000, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 10000000);
    kept = malloc(1);
    kept = malloc(2);
    kept = malloc(3);
}

int main(int argc, char **argv) {
    if (argc == 1) return after_exec(), 0;
    before_exec();
    if (!fork()) in_child(), _exit(0);
    wait(NULL);
    return execv(argv[1], argv + 1);
}
