/* Works, then forks a child that works too. The child and then the parent print their CPU seconds. */
#include "spin.h"
#include <stdio.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

KEEP void before(void) { SPIN(100000000); }
KEEP void in_child(void) { SPIN(200000000); }

int main(void) {
    before();
    if (fork() == 0) in_child();
    wait(0);
    printf("%f\n", (double)clock() / CLOCKS_PER_SEC);
    return 0;
}
