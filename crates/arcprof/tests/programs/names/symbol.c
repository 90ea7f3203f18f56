/* All the time is in a function whose symbol is SYMBOL. */
#include "spin.h"

void hot(void) __asm__(SYMBOL);
KEEP void hot(void) { SPIN(100000000); }

int main(void) { hot(); }
