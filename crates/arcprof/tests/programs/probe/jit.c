/* Calls `called` from generated code, whose instruction after the call changes each time. */
#include "spin.h"
#include <assert.h>
#include <string.h>
#include <sys/mman.h>

KEEP int called(void) { return 100; }

int main(void) {
    char *page = mmap(0, 4096, PROT_READ | PROT_WRITE | PROT_EXEC, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (int n = 1; n <= 3; n++) {
        /* push rax; call rdi; add eax, n; pop rcx; ret */
        char code[] = {0x50, 0xff, 0xd7, 0x83, 0xc0, n, 0x59, 0xc3};
        if (n < 3) memcpy(page, code, sizeof code);
        else page[5] = n;
        assert(((int (*)(int (*)(void)))page)(called) == 100 + n);
    }
}
