// Code that a patch at what looks like an entry would break.
#define _GNU_SOURCE
#include <assert.h>
#include <signal.h>
#include <ucontext.h>

#ifdef __aarch64__
__asm__(".text; .type leaf, %function; leaf: .cfi_startproc;"
        "str x0, [sp, #-8]; adr x1, leaf.cold; br x1; .cfi_endproc; .size leaf, . - leaf;"
        ".type leaf.cold, %function; leaf.cold: .cfi_startproc;"
        "ldr x0, [sp, #-8]; ret; .cfi_endproc; .size leaf.cold, . - leaf.cold;"
        ".type safe_fetch, %function; safe_fetch: ldr w0, [x0]; ret;"
        "recovery: mov w0, w1; ret; .size safe_fetch, . - safe_fetch");
#define PC pc
#pragma GCC visibility push(hidden)
#else
#define PC gregs[REG_RIP]
// `leaf` keeps its argument in the red zone, and its second part has an unwind entry of its own.
__asm__(".text; .p2align 4; .type leaf, @function; leaf: .cfi_startproc;"
        "mov %rdi, -8(%rsp); lea leaf.cold(%rip), %rax; jmp *%rax; .cfi_endproc; .size leaf, . - leaf;"
        ".p2align 4; .type leaf.cold, @function; leaf.cold: .cfi_startproc;"
        "mov -8(%rsp), %rax; ret; .cfi_endproc; .size leaf.cold, . - leaf.cold;"
        ".p2align 4; .type safe_fetch, @function; safe_fetch: mov (%rdi), %eax; ret;"
        "recovery: mov %esi, %eax; ret; .size safe_fetch, . - safe_fetch; .p2align 4");
#endif
long leaf(long);
int safe_fetch(int *, int), recovery(void);

static void on_fault(int signal, siginfo_t *info, void *context) {
    greg_t *pc = (greg_t *)&((ucontext_t *)context)->uc_mcontext.PC;
    assert(*pc == (greg_t)safe_fetch);
    *pc = (greg_t)recovery;
}

int main(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_fault, .sa_flags = SA_SIGINFO}, 0);
    assert(leaf(1234) == 1234 && safe_fetch(0, 42) == 42);
}
