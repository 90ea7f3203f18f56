/* 400 children, one after another, each call `in_child` once: more than their parent's file holds. */
#include "spin.h"
#include <sys/wait.h>
#include <unistd.h>

KEEP void in_child(void) { NO_TAIL_CALL; }
KEEP void at_last(void) { NO_TAIL_CALL; }

int main(void) {
    for (int i = 0; i < 400; i++) {
        if (fork() == 0) in_child(), _exit(0);
        wait(0);
    }
    at_last();
    return 0;
}
