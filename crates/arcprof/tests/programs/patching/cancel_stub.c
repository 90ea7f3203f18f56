// A lock that waits as glibc's do from 2.41 on: by itself, or through a stub in which a signal's
// handler expects to find it. Exits with 0 if only the first way is patched.
#define _GNU_SOURCE
#include <string.h>

#define FUNCTION(name, code) \
    __asm__(".text; .type " #name ", @function\n" #name ": .cfi_startproc; " code "; .cfi_endproc; .size " #name ", . - " #name "; .nops 32"); \
    extern const char name[]

FUNCTION(stub, "testb $8, (%rdi); jne abort; mov %rsi, %rax; mov %rdx, %rdi; mov %rcx, %rsi; syscall; ret");
FUNCTION(_pthread_mutex_clocklock, "test %esi, %esi; je 1f; call stub; call abort; 1: mov $202, %eax; syscall; ret");

int is_whole(const char *code) { return memmem(code, 32, "\x0f\x05\xc3", 3) != NULL; }

int main(void) { return !is_whole(stub) + 2 * is_whole(_pthread_mutex_clocklock); }
