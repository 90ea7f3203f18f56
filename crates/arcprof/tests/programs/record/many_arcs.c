/* 65,536 arcs, each taken twice, while a profiled signal handler keeps interrupting.
 * Prints how often the handler ran. */
#include "spin.h"
#include <signal.h>
#include <stdio.h>
#include <sys/time.h>

#define FOUR(m, p) m(p##0) m(p##1) m(p##2) m(p##3)
#define SIXTEEN(m, p) FOUR(m, p##0) FOUR(m, p##1) FOUR(m, p##2) FOUR(m, p##3)
#define SIXTY_FOUR(m, p) SIXTEEN(m, p##0) SIXTEEN(m, p##1) SIXTEEN(m, p##2) SIXTEEN(m, p##3)
#define ALL(m) SIXTY_FOUR(m, 0) SIXTY_FOUR(m, 1) SIXTY_FOUR(m, 2) SIXTY_FOUR(m, 3)

#define DEFINE(n) KEEP void callee_##n(void) { NO_TAIL_CALL; }
#define LIST(n) callee_##n,
#define CALL(n) callee();
ALL(DEFINE)
static void (*const callees[])(void) = {ALL(LIST)};

KEEP void from_every_site(void (*callee)(void)) { ALL(CALL) NO_TAIL_CALL; }

static volatile unsigned long handled;

KEEP void in_handler(void) { handled++; }

static void on_alarm(int signal) {
    in_handler();
    callee_0000();
    NO_TAIL_CALL;
}

int main(void) {
    signal(SIGALRM, on_alarm);
    setitimer(ITIMER_REAL, &(struct itimerval){{0, 200}, {0, 200}}, 0);
    for (int i = 0; i < 512; i++) from_every_site(callees[i % 256]);
    while (handled < 10) {}
    signal(SIGALRM, SIG_IGN);
    printf("%lu\n", handled);
    return 0;
}
