/* usage: burn MILLISECONDS [CGROUP_FOLDER]
 * Uses so much CPU time in `before`. Given a cgroup, it then moves there and does so in `after`. */
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#include "spin.h"

#define BURN(milliseconds)                                                                         \
    for (clock_t end = clock() + (milliseconds) * (CLOCKS_PER_SEC / 1000); clock() < end;) SPIN(100000)

/* Makes the file too large for arcprof to copy, so that it maps it. */
const char ballast[2 << 20] = {1};

KEEP void before(int milliseconds) { BURN(milliseconds); }
KEEP void after(int milliseconds) { BURN(milliseconds); }

int main(int argc, char **argv) {
    before(atoi(argv[1]));
    if (argc < 3) return 0;
    char path[4096];
    snprintf(path, sizeof path, "%s/cgroup.procs", argv[2]);
    FILE *members = fopen(path, "w");
    if (!members || fputs("0", members) < 0 || fclose(members)) return 1;
    after(atoi(argv[1]));
    return 0;
}
