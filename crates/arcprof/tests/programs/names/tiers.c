/* Runs a copy of one loop under each name among its arguments, each four times as long as the one
   before. It prints the path of its perf map. */
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "spin.h"

__attribute__((section("loop"))) KEEP void spin(long rounds) { SPIN(rounds); }
extern char __start_loop[], __stop_loop[];

int main(int count, char **names) {
    char path[64];
    snprintf(path, sizeof path, "/tmp/perf-%d.map", getpid());
    FILE *map = fopen(path, "w");
    size_t size = __stop_loop - __start_loop;
    for (long i = 1, rounds = 20000000; i < count; i++, rounds *= 4) {
        char *code = mmap(0, size, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        memcpy(code, __start_loop, size);
        __builtin___clear_cache(code, code + size);
        fprintf(map, "%lx %zx %s\n", (unsigned long)code, size, names[i]);
        fflush(map);
        ((void (*)(long))code)(rounds);
    }
    puts(path);
}
