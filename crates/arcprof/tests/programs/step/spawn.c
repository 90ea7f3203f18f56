/* Starts itself by vfork, posix_spawn and system. Each of the four processes calls `work` once. */
#include "spin.h"
#include <spawn.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

KEEP int work(void) { return 0; }

int main(int argc, char **argv, char **environment) {
    char *arguments[] = {argv[0], "child", 0};
    int first, second;
    pid_t child;
    if (argc > 1) return work();
    if (!vfork()) _exit(execv(argv[0], arguments));
    wait(&first);
    posix_spawn(&child, argv[0], 0, 0, arguments, environment);
    wait(&second);
    return first || second || system("./spawn child") || work();
}
