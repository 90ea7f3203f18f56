/* Handles SIGTRAP, and is then killed for any `rt_sigaction`. */
#include "spin.h"
#include <assert.h>
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/prctl.h>
#include <sys/syscall.h>

KEEP void mark(void) { __asm__ volatile(""); }

static volatile sig_atomic_t handled;
static void on_trap(int number) { handled = number; }

int main(void) {
    struct sock_filter code[] = {
        BPF_STMT(BPF_LD | BPF_W | BPF_ABS, 0),
        BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_rt_sigaction, 0, 1),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_KILL_PROCESS),
        BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_ALLOW),
    };
    signal(SIGTRAP, on_trap);
    assert(!prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0));
    assert(!prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, &(struct sock_fprog){4, code}));
    /* The program is static, so this is its first trap. */
    mark();
    raise(SIGTRAP);
    assert(handled == SIGTRAP);
    puts("ok");
}
