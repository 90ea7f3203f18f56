/* Functions that leave in different ways, and strings that together fill several pages. */
#include <string.h>

#include "spin.h"

int main(void);
static volatile int sink, initials;

KEEP int sees_caller(void) {
    char *caller = __builtin_return_address(0);
    return caller > (char *)main && caller < (char *)main + 4096;
}

KEEP __attribute__((cold)) void rare(void) { sink++; }

KEEP int branches(int n) {
    if (n == 2) {
        rare();
        return sink + 19;
    }
    return n * 10;
}

KEEP int tail(int n) { return branches(n + 1); }

KEEP void texts(const char *a, const char *b, const char *c) { initials = *a + *b + *c; }

int main(void) {
    static char text[3][3001];
    for (int i = 0; i < 3; i++) memset(text[i], 'a' + i, 3000);
    texts(text[0], text[1], text[2]);
    return !sees_caller() || branches(1) + branches(2) + tail(2) != 60;
}
