/* Signals that arise in the scope. The handlers check that they see the original addresses. */
#define _GNU_SOURCE
#include <assert.h>
#include <execinfo.h>
#include <setjmp.h>
#include <signal.h>
#include <stdio.h>
#include <sys/mman.h>

int load(int *), call_through(int (**)(void)), answer(void);
void undefined(void), breakpoint(void);
__asm__(".text\n"
        ".macro function name\n .globl \\name\n .type \\name, @function\n \\name: .cfi_startproc\n .endm\n"
        ".macro end name\n .cfi_endproc\n .size \\name, . - \\name\n .endm\n"
#ifdef __aarch64__
#define PC(context) ((ucontext_t *)context)->uc_mcontext.pc
        "function load\n ldr w0, [x0]\n add w0, w0, #1\n ret\n end load\n"
        "function call_through\n nop\n ldr x0, [x0]\n br x0\n end call_through\n"
        "function answer\n mov w0, #42\n ret\n end answer\n"
        "function undefined\n nop\n udf #0\n ret\n end undefined\n"
        "function breakpoint\n brk #7\n ret\n end breakpoint\n");
enum { MOVE_SIZE = 4, NOP_SIZE = 4, UNDEFINED_SIZE = 4, TRAP_REST = 4 };
#else
#define PC(context) ((ucontext_t *)context)->uc_mcontext.gregs[REG_RIP]
        "function load\n mov (%rdi), %eax\n inc %eax\n ret\n end load\n"
        "function call_through\n mov %rdi, %rax\n call *(%rax)\n ret\n end call_through\n"
        "function answer\n mov $42, %eax\n ret\n end answer\n"
        "function undefined\n nop\n ud2\n ret\n end undefined\n"
        "function breakpoint\n int3\n ret\n end breakpoint\n");
enum { MOVE_SIZE = 3, NOP_SIZE = 1, UNDEFINED_SIZE = 2, TRAP_REST = 0 };
#endif

static sigjmp_buf escape;
static void *page;
static volatile int traps;

static void on_segv(int signal, siginfo_t *info, void *context) {
    char *pc = (char *)PC(context);
    assert(pc == (char *)load || pc == (char *)call_through + MOVE_SIZE);
    if (info->si_addr != page) siglongjmp(escape, signal);
    mprotect(page, 4096, PROT_READ | PROT_WRITE);
}

static void on_ill(int signal, siginfo_t *info, void *context) {
    void *frames[8];
    assert(info->si_addr == (char *)undefined + NOP_SIZE);
    assert(backtrace(frames, 8) > 3 && frames[2] == info->si_addr);
    PC(context) += UNDEFINED_SIZE;
}

static void on_trap(int signal, siginfo_t *info, void *context) {
    if (info->si_code > 0) PC(context) += TRAP_REST;
    traps++;
}

int main(void) {
    sigaction(SIGSEGV, &(struct sigaction){.sa_sigaction = on_segv, .sa_flags = SA_SIGINFO}, 0);
    sigaction(SIGILL, &(struct sigaction){.sa_sigaction = on_ill, .sa_flags = SA_SIGINFO}, 0);
    sigaction(SIGTRAP, &(struct sigaction){.sa_sigaction = on_trap, .sa_flags = SA_SIGINFO}, 0);
    page = mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    for (volatile int i = 0; i < 3; i++) {
        if (!sigsetjmp(escape, 1)) load(0);
        mprotect(page, 4096, PROT_NONE);
        load(page);
        *(void **)page = answer;
        mprotect(page, 4096, PROT_NONE);
        assert(call_through(page) == 42);
        undefined();
        breakpoint();
        raise(SIGTRAP);
    }
    printf("%d\n", traps);
}
