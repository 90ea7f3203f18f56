/* usage: launcher WAY PROGRAM. Starts the program in that way, and waits for it. */
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int argc, char **argv) {
#define WAY(name) if (strcmp(argv[1], name) == 0)
    char *program = argv[2], **arguments = argv + 2;
    int status = 1;
    if (execl("absent", "absent", NULL) != -1 || errno != ENOENT) return 2;
    WAY("bad-pointers") {
        char *volatile bad = (char *)8, *unended[] = {"A=1", bad};
        if (execve(bad, arguments, environ) != -1 || errno != EFAULT) return 3;
        if (execve(program, arguments, unended) != -1 || errno != EFAULT) return 4;
        if (execve(program, arguments, (char **)bad) != -1 || errno != EFAULT) return 5;
        execv(program, arguments);
    }
    WAY("execl") execl(program, program, NULL);
    WAY("no-environment") execve(program, arguments, NULL);
    WAY("fexecve") fexecve(open(program, O_PATH), arguments, environ);
    WAY("system") return system(program) != 0;
    WAY("popen") {
        FILE *output = popen(program, "r");
        for (int byte; (byte = fgetc(output)) != EOF;) putchar(byte);
        return pclose(output) != 0;
    }
    WAY("vfork") if (vfork() == 0) execv(program, arguments), _exit(1);
    WAY("spawn") posix_spawn(&(pid_t){0}, program, NULL, NULL, arguments, environ);
    WAY("spawn-huge") {
        static char *many[50001];
        for (int i = 0; i < 50000; i++) many[i] = "A=1";
        posix_spawn(&(pid_t){0}, program, NULL, NULL, arguments, many);
    }
    wait(&status);
    return status != 0;
}
