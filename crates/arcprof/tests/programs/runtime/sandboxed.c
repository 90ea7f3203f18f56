/* usage: sandboxed HOW [PROGRAM]. Confines itself with seccomp, and then runs PROGRAM, or else calls
 * `decode` 1,024 times from as many places. Outside strict mode, a thread and a child do so too. */
#define _GNU_SOURCE
#include "spin.h"
#include <linux/filter.h>
#include <linux/seccomp.h>
#include <pthread.h>
#include <stddef.h>
#include <stdlib.h>
#include <string.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

#define FOUR(x) x x x x
#define NUMBER BPF_STMT(BPF_LD | BPF_W | BPF_ABS, offsetof(struct seccomp_data, nr))
#define RETURN(action) BPF_STMT(BPF_RET | BPF_K, SECCOMP_RET_##action)
#define ON(call, action) BPF_JUMP(BPF_JMP | BPF_JEQ | BPF_K, SYS_##call, 0, 1), RETURN(action)
#define FILTER(...)                                                                                \
    &(struct sock_fprog) {                                                                         \
        sizeof((struct sock_filter[]){__VA_ARGS__}) / sizeof(struct sock_filter),                  \
            (struct sock_filter[]){__VA_ARGS__}                                                    \
    }

KEEP void decode(void) { SPIN(50000); }
KEEP void decode_all(void) { FOUR(FOUR(FOUR(FOUR(FOUR(decode();))))) NO_TAIL_CALL; }

static volatile int is_ready, is_confined, is_done;

__attribute__((no_instrument_function)) static void *in_thread(void *result) {
    for (is_ready = 1; !is_confined;) {}
    decode_all();
    for (is_done = 1;;) {}
}

/* Past libc, so that nobody can know. */
static long install_unseen(struct sock_fprog *filter) {
    long result = SYS_seccomp;
    __asm__ volatile("syscall" : "+a"(result) : "D"(SECCOMP_SET_MODE_FILTER), "S"(SECCOMP_FILTER_FLAG_TSYNC), "d"(filter) : "rcx", "r11", "memory");
    return result;
}

int main(int argc, char **argv) {
#define HOW(name) (strcmp(argv[1], name) == 0)
    struct sock_fprog *tight = FILTER(NUMBER, ON(exit_group, ALLOW), ON(clone, ALLOW), ON(set_robust_list, ALLOW), ON(wait4, ALLOW),
                                      ON(execve, ALLOW), ON(exit, ALLOW), RETURN(KILL_PROCESS));
    struct sock_fprog *lockless = FILTER(NUMBER, ON(flock, KILL_PROCESS), RETURN(ALLOW));
    struct sock_fprog *harmless = FILTER(NUMBER, ON(reboot, KILL_PROCESS), RETURN(ALLOW));
    if (HOW("strict")) {
        if (prctl(PR_SET_SECCOMP, SECCOMP_MODE_STRICT)) return 2;
        decode_all();
        syscall(SYS_exit, 0);
    }
    if (argc == 2) pthread_create(&(pthread_t){0}, 0, in_thread, 0);
    while (argc == 2 && !is_ready) {}
    prctl(PR_SET_NO_NEW_PRIVS, 1, 0, 0, 0);
    if (HOW("tight") && syscall(SYS_seccomp, SECCOMP_SET_MODE_FILTER, SECCOMP_FILTER_FLAG_TSYNC, tight)) return 2;
    if (HOW("tight-unseen") && install_unseen(tight)) return 2;
    if (HOW("lockless") && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, lockless)) return 2;
    if (HOW("lockless-unseen") && install_unseen(lockless)) return 2;
    if (HOW("harmless") && prctl(PR_SET_SECCOMP, SECCOMP_MODE_FILTER, harmless)) return 2;
    if (argc > 2) return execv(argv[2], argv + 2);
    is_confined = 1;
    int child = fork(), status = 0;
    decode_all();
    if (child) wait(&status);
    while (child && !is_done) {}
    exit(status != 0);
}
