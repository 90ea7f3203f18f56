/* Aliases, twins that a linker can fold, a cold part, and a static that names_other.c has too. */
#include <stdlib.h>

#include "spin.h"

static volatile long rounds = 40000000;
void other(long n);

KEEP void original(long n) { SPIN(n + 1); }
void alias(long n) __attribute__((alias("original")));

KEEP void left(long n) { SPIN(n + 2); }
KEEP void right(long n) { SPIN(n + 2); }

KEEP static void helper(long n) { SPIN(n + 3); }

KEEP __attribute__((cold)) void rare(void) { NO_TAIL_CALL; }

KEEP void has_cold(long n) {
    if (n > 1) {
        rare();
        SPIN(n);
        rare();
    }
    NO_TAIL_CALL;
}

int main(void) {
    alias(rounds);
    left(rounds);
    right(rounds);
    helper(rounds);
    other(rounds);
    has_cold(rounds);
}
