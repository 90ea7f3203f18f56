/* With `clock` it calls into the vDSO, and with `generate` into code that it has written. */
#include <sys/mman.h>
#include <time.h>

int main(int argc, char **argv) {
    struct timespec now;
    if (argv[1][0] == 'c') return clock_gettime(CLOCK_MONOTONIC, &now);
    char *code = mmap(0, 1, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
#ifdef __aarch64__
    *(unsigned *)code = 0xd65f03c0;
    __builtin___clear_cache(code, code + 4);
#else
    *code = 0xc3;
#endif
    if (argv[1][0] == 'g') ((void (*)(void))code)();
    return munmap(code, 1);
}
