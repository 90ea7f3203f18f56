/* usage: compiler HOW. Runs `first` under phase_one, then `second` at its address under phase_two. */
#include "burn.h"
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

/* push %rbp; mov %rsp,%rbp; 1: dec %rdi; jnz 1b; pop %rbp; ret */
static const unsigned char loop[] = {0x55, 0x48, 0x89, 0xe5, 0x48, 0xff, 0xcf, 0x75, 0xfb, 0x5d, 0xc3};
/* CPython 3.12's: sub $8,%rsp; call *%rcx; add $8,%rsp; ret */
static const unsigned char trampoline[] = {0x48, 0x83, 0xec, 8, 0xff, 0xd1, 0x48, 0x83, 0xc4, 8, 0xc3};
static FILE *list;
static const char *how;
#define IS(name) strstr(how, name)

static void open_list(void) {
    char path[64];
    sprintf(path, IS("dump") ? "jit-%d.dump" : "/tmp/perf-%d.map", getpid());
    list = fopen(path, "w+");
    puts(path), fflush(stdout);
    if (!IS("dump")) return;
    fwrite((uint32_t[10]){0x4a695444, 1, 40, 62, 0, getpid()}, 4, 10, list);
    fflush(list);
    mmap(NULL, 4096, PROT_READ | PROT_EXEC, MAP_PRIVATE, fileno(list), 0);
}

static void announce(char *code, const char *name) {
    static uint64_t number;
    uint64_t at = (uint64_t)code, size = sizeof loop, now = seconds_of(CLOCK_MONOTONIC) * 1e9;
    uint64_t record[] = {(56 + strlen(name) + 1 + size) << 32, now, 0, at, at, size, number++};
    if (IS("dump")) fwrite(record, 8, 7, list), fwrite(name, 1, strlen(name) + 1, list), fwrite(code, 1, size, list);
    else fprintf(list, "%lx %lx %s\n", at, size, name);
    if (!IS("buffered")) fflush(list);
}

#define RUN(code) for (double end = cpu_seconds() + 0.4; cpu_seconds() < end;) ((void (*)(long))code)(1000000)
KEEP void phase_one(char *code) { RUN(code); }
KEEP void phase_two(char *code) { RUN(code); }
KEEP void evaluate(void) { BURN(0.3); }

int main(int argc, char **argv) {
    char *code = mmap(NULL, 1 << 16, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    how = argv[argc - 1];
    memcpy(code, IS("trampoline") ? trampoline : loop, sizeof loop);
    memcpy(code + 64, loop, sizeof loop);
    mprotect(code, 1 << 16, PROT_READ | PROT_EXEC);
    if (IS("late")) {
        phase_one(code), phase_two(code + 64), usleep(300000);
        open_list(), announce(code, "first"), announce(code + 64, "second");
        return 0;
    }
    open_list(), announce(code, "first");
    if (IS("trampoline")) {
        ((void (*)(long, long, long, void *))code)(0, 0, 0, evaluate);
        return 0;
    }
    phase_one(code);
    if (IS("fork") && fork()) return wait(NULL) < 0;
    if (IS("fork")) open_list();
    announce(code, "second");
    usleep(50000);
    phase_two(code);
    return 0;
}
