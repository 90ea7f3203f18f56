/* usage: storm SIGNALS. Calls `round` until a timer has fired so often, and prints the rounds.
   A round is 12 instructions, and needs its registers and flags kept across every kind of jump. */
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/time.h>

long round_of(long);
#ifdef __aarch64__
__asm__(".text\n"
        ".type round_of, @function\n"
        "round_of: adr x16, leaf\n mov x17, x30\n cmp x0, x0\n blr x16\n"
        "  adr x30, 1f\n br x30\n"
        "1: b.cc 2f\n b tail\n"
        "2: brk #1\n .size round_of, . - round_of\n"
        ".type leaf, @function\n leaf: add x0, x0, #2\n ret\n .size leaf, . - leaf\n"
        ".type tail, @function\n tail: sub x0, x0, #1\n ret x17\n .size tail, . - tail\n");
#else
__asm__(".text\n"
        ".type round_of, @function\n"
        "round_of: lea leaf(%rip), %rcx\n mov %rdi, %rax\n stc\n call *%rcx\n"
        "  lea 1f(%rip), %rdx\n jmp *%rdx\n"
        "1: jnc 2f\n jmp tail\n"
        "2: ud2\n .size round_of, . - round_of\n"
        ".type leaf, @function\n leaf: lea 1(%rax), %rax\n ret\n .size leaf, . - leaf\n"
        ".type tail, @function\n tail: adc $-1, %rax\n ret\n .size tail, . - tail\n");
#endif

#ifndef MICROSECONDS
#define MICROSECONDS 300
#endif

static volatile int signals, wanted;

static void on_alarm(int signal) {
    struct itimerval next = {.it_value.tv_usec = MICROSECONDS + signals % 32};
    if (++signals < wanted) setitimer(ITIMER_REAL, &next, 0);
}

int main(int argc, char **argv) {
    long rounds = 0, value = 0;
    wanted = atoi(argv[1]);
    signal(SIGALRM, on_alarm);
    raise(SIGALRM);
    for (; signals < wanted; rounds++) value = round_of(value);
    printf("%ld\n", rounds);
    return value != rounds;
}
