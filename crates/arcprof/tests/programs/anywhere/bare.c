/* usage: bare CASE. Burns CPU time in and under x86-64 code that has no call-frame information.
 * Calls to it go through registers, as a JIT compiler's do. */
#include "burn.h"
#include <string.h>

#define BARE(name, code) \
    void name(void (*)(), void (*)()); \
    __asm__(".text; .type " #name ", @function; " #name ": " code "; ret; .size " #name ", . - " #name)
#define LOOP "mov $2000000, %ecx; 1: imul %eax, %eax; dec %ecx; jnz 1b"
#define CALL "mov %rdi, %rax; mov %rsi, %rdi; call *%rax"
#define FRAMED(code) "push %rbp; mov %rsp, %rbp; push $0; push $0; " code "; leave"

BARE(framed, FRAMED(CALL));
BARE(framed_leaf, FRAMED(LOOP));
BARE(frameless_leaf, LOOP);
/* These leave their caller's frame pointer in place, so following it would skip that caller. */
BARE(frameless, "push $0; " CALL "; pop %rax");
BARE(shortcut_leaf, "jmp 2f; " FRAMED("nop") "; 2: push $0; " LOOP "; pop %rax");
/* What looks like a return address, as an earlier call leaves one, tops the stack. */
BARE(littered_leaf, "lea framed + 16(%rip), %rax; push %rax; " LOOP "; pop %rax");

KEEP void leaf(void) { SPIN(2000000); }

KEEP void driver(void (*inner)(), void (*innermost)()) {
    while (cpu_seconds() < 0.1) framed(inner, innermost);
}

int main(int argc, char **argv) {
#define CASE(name) if (!strcmp(argv[argc - 1], #name)) driver(name, leaf)
    CASE(leaf);
    CASE(framed_leaf);
    CASE(frameless_leaf);
    CASE(frameless);
    CASE(shortcut_leaf);
    CASE(littered_leaf);
    return 0;
}
