/* usage: short CALLS. Calls functions of a few bytes, and prints how often it was stopped. */
#include <stdio.h>
#include <stdlib.h>
#include <sys/resource.h>

void empty(void);
int increment(int), wrapper(void);
__asm__(".text\n"
        ".macro function name, body:vararg\n .type \\name, @function\n \\name:\n"
        " .irp line, \\body\n \\line\n .endr\n .size \\name, . - \\name\n .endm\n"
        "function before, \".rept 6; movabs $1, %rax; .endr\", nop, ret\n"
        "function empty, ret\n"
        "function between, \"movabs $1, %rax\", ret\n"
        "function increment, \"lea 1(%rdi), %eax\", ret\n"
        "function wrapper, \"push %rbx\", \"call getpid@PLT\", \"pop %rbx\", ret\n");

static long stops(void) {
    struct rusage usage;
    getrusage(RUSAGE_SELF, &usage);
    return usage.ru_nvcsw;
}

int main(int argc, char **argv) {
    /* A program is stopped at its first system calls. */
    for (int i = 0; i < 500; i++) stops();
    long before = stops();
    for (int i = 0, calls = atoi(argv[1]); i < calls; i = increment(i)) {
        empty();
        wrapper();
    }
    printf("%ld\n", stops() - before);
}
