/* Works in a function that only its debug file names, and leaves a mark when it has finished. */
#include <stdio.h>
#include <time.h>

#include "spin.h"

KEEP static void hidden(long rounds) { SPIN(rounds); }

int main(void) {
    hidden(1234);
#ifndef BRIEF
    while (clock() < CLOCKS_PER_SEC / 2) hidden(1000000);
#endif
    fclose(fopen("ended", "w"));
}
