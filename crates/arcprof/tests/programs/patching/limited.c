// Locks its memory or limits its address space, as its argument says, and goes on working.
#include <assert.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/resource.h>

__attribute__((noinline)) void work(void) { __asm__ volatile("nop; nop"); }

int main(int argc, char **argv) {
    work();
    if (strcmp(argv[1], "lock") == 0) {
        assert(mlockall(MCL_CURRENT) == 0);
    } else {
        assert(setrlimit(RLIMIT_AS, &(struct rlimit){200 << 20, 200 << 20}) == 0);
        assert(malloc(100 << 20));
    }
    work();
}
