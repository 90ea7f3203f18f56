/* Prints its effective user, then uses 0.2 s of CPU time. */
#include "burn.h"
#include <stdio.h>
#include <unistd.h>

int main(void) {
    printf("%d\n", (int)geteuid());
    BURN(0.2);
}
