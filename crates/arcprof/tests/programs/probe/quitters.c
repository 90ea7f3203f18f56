/* Each of 100 children spends its last 2 ms in burn, within a call of serve that never returns. */
#include "spin.h"
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

KEEP void burn(void) {
    while (clock() < 2500) SPIN(30000);
}

KEEP void serve(void) {
    while (clock() < 500) SPIN(30000);
    burn();
    _exit(0);
}

int main(void) {
    for (int child = 0; child < 100; child++) fork() ? (void)wait(0) : serve();
}
