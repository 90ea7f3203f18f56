/* usage: library_work LENGTH [crash|fail]. Its own instructions do not depend on LENGTH. */
#include "spin.h"
#include <stdlib.h>
#include <string.h>

static char text[1 << 16];

KEEP size_t measure(void) { return strlen(text); }
KEEP void finish(void) { text[0] = 0; }

int main(int argc, char **argv) {
    size_t total = 0;
    memset(text, 'a', atoi(argv[1]));
    if (argc > 2 && argv[2][0] == 'c') abort();
    if (argc > 2 && argv[2][0] == 'f') return 3;
    for (int i = 0; i < 2000; i++) total += measure();
    if (argc <= 2) finish();
    return total == 0;
}
