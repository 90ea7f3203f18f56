// For each line that it reads, it frees one early block, leaks 500 bytes and answers. It also has
// 40,000,000 bytes outside the heap.
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

void *volatile kept;

__attribute__((noipa)) void serve(void) { kept = malloc(500); }

int main(void) {
    void *early[8];
    char byte;
    kept = memset(mmap(NULL, 40000000, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0), 1, 40000000);
    for (int i = 0; i < 8; i++) kept = early[i] = malloc(9000);
    for (int i = 0; write(1, "\n", 1) == 1 && read(0, &byte, 1) == 1 && i < 8; i++) free(early[i]), serve();
}
