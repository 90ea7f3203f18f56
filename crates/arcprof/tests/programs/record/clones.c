/* Two thirds of the time are in by_field.isra.0, and one third in split.cold. */
#include "spin.h"

struct job {
    long padding[8], n;
};
volatile int sink;

__attribute__((noinline)) static void by_field(struct job *job) { SPIN(job->n); }

KEEP __attribute__((cold)) void rare(void) { sink = 3; }

KEEP void split(long n) {
    if (n) {
        rare();
        SPIN(n);
    }
    sink = 0;
}

int main(int argc, char **argv) {
    struct job job = {.n = 20000000L * argc};
    for (int i = 0; i < 10; i++) by_field(&job);
    split(100000000);
    return 0;
}
