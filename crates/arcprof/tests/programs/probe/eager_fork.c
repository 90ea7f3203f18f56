/* Forks the moment that it is traced, which is before the tracer has set any probe. */
#include "spin.h"
#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

KEEP int work(int n) { return n - 7; }

int main(void) {
    char text[4096] = "TracerPid:\t0";
    int status, file = open("/proc/self/status", O_RDONLY);
    puts("ready");
    fflush(stdout);
    alarm(120);
    while (strstr(text, "TracerPid:\t0")) pread(file, text, sizeof text - 1, 0);
    if (!fork()) _exit(work(7));
    wait(&status);
    return status != 0;
}
