/* Stops its own thread and reads its registers from a helper process, as LeakSanitizer does. The
   real one takes billions of instructions to scan the heap on aarch64. */
#define _GNU_SOURCE
#include <assert.h>
#include <elf.h>
#include <sched.h>
#include <stdio.h>
#include <sys/ptrace.h>
#include <sys/uio.h>
#include <sys/user.h>
#include <sys/wait.h>
#include <unistd.h>

/* The name by which arcprof knows such a program. */
void __lsan_init(void) {}

static struct user_regs_struct registers;

static int inspect(void *thread) {
    struct iovec room = {&registers, sizeof registers};
    int status;
    return ptrace(PTRACE_ATTACH, *(pid_t *)thread, 0, 0) || waitpid(*(pid_t *)thread, &status, __WALL) < 0 ||
           !WIFSTOPPED(status) || ptrace(PTRACE_GETREGSET, *(pid_t *)thread, NT_PRSTATUS, &room) ||
           ptrace(PTRACE_DETACH, *(pid_t *)thread, 0, 0);
}

int main(void) {
    static _Alignas(16) char stack[1 << 16];
    pid_t thread = getpid();
    int status;
    pid_t helper = clone(inspect, stack + sizeof stack, CLONE_VM | CLONE_FS | CLONE_FILES | CLONE_UNTRACED, &thread);
    assert(waitpid(helper, &status, __WALL) == helper && status == 0);
    assert((unsigned long)&status - registers.sp < 4096);
    puts("ok");
}
