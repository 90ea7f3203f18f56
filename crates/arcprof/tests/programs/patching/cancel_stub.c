// A lock that waits as glibc's do from 2.41 on: by itself, or through a stub in which a signal's
// handler expects to find it. Exits with 0 if only the first way is patched.
#include <string.h>

__asm__(".text\n"
        ".type stub, @function\n"
        "stub: testb $8, (%rdi); jne 1f; mov %rsi, %rax; mov %rdx, %rdi; mov %rcx, %rsi\n"
        "in_stub: syscall; ret; 1: ud2\n"
        ".size stub, . - stub; .nops 16\n"
        ".type _pthread_mutex_clocklock, @function\n"
        "_pthread_mutex_clocklock: test %esi, %esi; je 1f; call stub; ret; 1: mov $202, %eax\n"
        "in_lock: syscall; ret\n"
        ".size _pthread_mutex_clocklock, . - _pthread_mutex_clocklock; .nops 16\n");
extern const char in_stub[], in_lock[];

int main(void) { return memcmp(in_stub, "\x0f\x05\xc3", 3) || !memcmp(in_lock, "\x0f\x05\xc3", 3); }
