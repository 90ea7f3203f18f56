/* Known calls: main -> helper 20, recurse 4, ping 3, leaf 7; helper -> leaf 20; recurse -> itself 36;
   ping -> pong 15 -> ping 12. The argument is the milliseconds of CPU time that leaf takes in all. */
#include <stdlib.h>
#include <time.h>

#define KEEP __attribute__((noinline))

volatile unsigned long sink;
static clock_t share;

KEEP void leaf(void) {
    for (clock_t end = clock() + share; clock() < end;)
        for (int i = 0; i < 100000; i++)
            sink++;
}

static KEEP void helper(void) {
    leaf();
    sink++;
}

KEEP void recurse(int depth) {
    if (depth > 1)
        recurse(depth - 1);
    sink++;
}

KEEP void ping(int rounds);
KEEP void pong(int rounds) {
    if (rounds > 1)
        ping(rounds - 1);
    sink++;
}

KEEP void ping(int rounds) {
    pong(rounds);
    sink++;
}

KEEP void never_called(void) {
    leaf();
    sink++;
}

#ifdef REBUILT
KEEP void added(void) { sink *= 3; }
#endif

int main(int argc, char **argv) {
    share = argc > 1 ? atoi(argv[1]) * (CLOCKS_PER_SEC / 1000) / 27 : 0;
    for (int i = 0; i < 20; i++)
        helper();
    for (int i = 0; i < 4; i++)
        recurse(10);
    for (int i = 0; i < 3; i++)
        ping(5);
    for (int i = 0; i < 7; i++)
        leaf();
    if (argc > 9)
        never_called();
    return 0;
}
