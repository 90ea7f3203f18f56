#include "burn.h"
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* A field of /proc/self/status. */
static unsigned long own_status(const char *name, int base) {
    char line[256];
    unsigned long value = 0;
    FILE *status = fopen("/proc/self/status", "r");
    while (fgets(line, sizeof line, status))
        if (!strncmp(line, name, strlen(name))) value = strtoul(line + strlen(name), NULL, base);
    fclose(status);
    return value;
}

/* Works below a frame that no copy holds, until arcprof is ready to stop it for its samples. */
static KEEP void outgrow(void) {
    volatile char bytes[100000];
    bytes[0] = 1;
    while (!own_status("TracerPid:", 10) || !((own_status("SigIgn:", 16) | own_status("SigCgt:", 16)) >> 32 & 1)) {
        if (cpu_seconds() > 20) exit(9);
        BURN(0.005);
    }
    bytes[1] = bytes[0];
}

#ifdef AROUND_MAIN
static __attribute__((constructor)) void before_main(void) { outgrow(); }
#endif
