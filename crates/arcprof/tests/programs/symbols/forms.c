#include "spin.h"
static inline __attribute__((always_inline)) void leaf_inl(long n) { SPIN(n); }
KEEP static void hidden_hot(long count) { leaf_inl(count); }
KEEP void middle(long n) { hidden_hot(n); NO_TAIL_CALL; }
static volatile long rounds = 60000000;
int main(void) { middle(rounds); return 0; }
