/* `work` is called 30 times by `often` and 10 times by `seldom`, and takes nearly all the time. */
#include "spin.h"

volatile unsigned long total;

KEEP void work(void) {
    for (int i = 0; i < 4000000; i++) total = total * 3 + 1; /* </script><img src=x> hot line */
}

KEEP void often(void) {
    for (int i = 0; i < 30; i++) work();
}

KEEP void seldom(void) {
    for (int i = 0; i < 10; i++) work();
}

int main(void) {
    often();
    seldom();
    return 0;
}
