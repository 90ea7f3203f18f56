/* A restartable sequence that only the kernel can end: it spins until a signal aborts it. */
#include "spin.h"
#include <signal.h>
#include <stdio.h>
#include <sys/rseq.h>
#include <unistd.h>

static volatile int alarms;
static void on_alarm(int number) { alarms++; }

KEEP int is_aborted(void) {
    struct rseq *area = (struct rseq *)((char *)__builtin_thread_pointer() + __rseq_offset);
    __asm__ goto(".pushsection .data; .balign 32; 3: .long 0, 0; .quad 1f, 2f - 1f, 4f; .popsection\n"
#ifdef __aarch64__
                 "adrp x9, 3b; add x9, x9, :lo12:3b; str x9, %0\n"
                 "1: ldr w9, %1; cmp w9, #200; b.lo 1b\n"
                 "2: .pushsection .text.abort, \"ax\"\n"
                 ".inst 0xd428bc00\n"
                 "4: b %l2; .popsection"
                 : : "m"(area->rseq_cs), "m"(alarms) : "x9", "memory", "cc" : aborted);
#else
                 "lea 3b(%%rip), %%rax; mov %%rax, %0\n"
                 "1: cmpl $200, %1; jb 1b\n"
                 "2: .pushsection .text.abort, \"ax\"\n"
                 ".byte 0x0f, 0xb9, 0x3d; .long 0x53053053\n"
                 "4: jmp %l2; .popsection"
                 : : "m"(area->rseq_cs), "m"(alarms) : "rax", "memory", "cc" : aborted);
#endif
    return 0;
aborted:
    return 1;
}

int main(void) {
    signal(SIGALRM, on_alarm);
    ualarm(5000, 5000);
    printf("%d\n", is_aborted());
}
