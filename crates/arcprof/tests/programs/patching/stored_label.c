/* `count` loops to its third byte through a pointer that is in no table. */
#include <stdio.h>

int count(int rounds);
__asm__(".text\n.globl count\n.type count, @function\n"
        "count: .cfi_startproc\n"
        "    xor %eax, %eax\n"
        "1:  inc %eax\n"
        "    dec %edi\n"
        "    jz 2f\n"
        "    lea state(%rip), %rdx\n"
        "    jmp *8(%rdx)\n"
        "2:  ret\n"
        ".cfi_endproc\n.size count, . - count\n.skip 16, 0xcc\n"
        ".data\n.balign 8\nstate: .quad 0, 1b\n.text");

int (*volatile counter)(int) = count;

int main(void) { printf("%d\n", counter(7)); }
