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
                 "lea 3b(%%rip), %%rax; mov %%rax, %0\n"
                 "1: cmpl $200, %1; jb 1b\n"
                 "2: .pushsection .text.abort, \"ax\"\n"
                 ".byte 0x0f, 0xb9, 0x3d; .long 0x53053053\n"
                 "4: jmp %l2; .popsection"
                 : : "m"(area->rseq_cs), "m"(alarms) : "rax", "memory", "cc" : aborted);
    return 0;
aborted:
    return 1;
}

int main(void) {
    signal(SIGALRM, on_alarm);
    ualarm(5000, 5000);
    printf("%d\n", is_aborted());
}
