/* Runs `early` until the file "switch" exists, then `late` until "stop" does, and exits with 3. */
#include <stdio.h>
#include <unistd.h>

#include "spin.h"

KEEP void early(void) { SPIN(2000000); }
KEEP void late(void) { SPIN(2000001); }

KEEP void run_until(void (*work)(void), const char *file) {
    while (access(file, F_OK) != 0) {
        work();
        usleep(4000);
    }
}

int main(void) {
    /* A test that fails leaves nothing running for long. */
    alarm(300);
    FILE *pid = fopen("pid", "w");
    fprintf(pid, "%d", getpid());
    fclose(pid);
    printf("greeting to %s\n", isatty(1) ? "a terminal" : "a file");
    run_until(early, "switch");
    run_until(late, "stop");
    return 3;
}
