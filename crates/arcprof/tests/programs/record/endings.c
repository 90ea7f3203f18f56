/* usage: endings MODE. Calls `before` once, then ends or forks in the way that MODE names. */
#include "spin.h"
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

KEEP void before(void) { SPIN(100000000); }

KEEP void in_child(void) { SPIN(200000000); }

int main(int argc, char **argv) {
#define MODE(name) if (strcmp(argv[1], name) == 0)
    before();
    MODE("_exit") _exit(7);
    MODE("abort") abort();
    MODE("segv") *(volatile int *)0 = 0;
    MODE("term") raise(SIGTERM);
    MODE("kill") raise(SIGKILL);
    MODE("chdir") return chdir("/");
    MODE("exec") execvp(argv[2], argv + 2);
    MODE("system") return system(argv[2]);
    MODE("pause") {
        fclose(fopen("ready", "w"));
        pause();
    }
    MODE("fork") {
        if (fork() == 0) {
            in_child();
            exit(0);
        }
        wait(0);
    }
    return 0;
}
