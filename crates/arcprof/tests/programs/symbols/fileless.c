/* Spends its time in code that has no file: the vDSO, the kernel, or code that it generates. */
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

#include "spin.h"

KEEP static void generated(long n) { SPIN(n); }

static void run_generated(void) {
    char path[64];
    void *code = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    memcpy(code, generated, 128);
    __builtin___clear_cache(code, (char *)code + 128);
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    fprintf(map, "%lx 80 JS:*hot loop app.js:3\n", (unsigned long)code);
    fclose(map);
    puts(path);
    ((void (*)(long))code)(100000000);
}

int main(int argc, char **argv) {
    static char buffer[1 << 20];
    struct timespec now;
    if (strcmp(argv[1], "jit") == 0) run_generated();
    if (strcmp(argv[1], "vdso") == 0)
        for (int i = 0; i < 20000000; i++) clock_gettime(CLOCK_MONOTONIC_COARSE, &now);
    if (strcmp(argv[1], "kernel") == 0)
        for (int i = 0, random = open("/dev/urandom", O_RDONLY); i < 50; i++)
            if (read(random, buffer, sizeof buffer) < 0) return 1;
}
