/* usage: churn LIBRARY SECONDS
 * Starts short processes, one after the other. Each runs a new build of the library from a new
 * file, which is deleted a little later. Prints their number. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#ifdef LIBRARY
void work(void) {
    for (clock_t end = clock() + CLOCKS_PER_SEC / 200; clock() < end;)
        for (volatile int i = 0; i < 10000; i++) {}
}
#else
int main(int argc, char **argv) {
    static char bytes[1 << 20];
    size_t size = fread(bytes, 1, sizeof bytes, fopen(argv[1], "r"));
    /* The library is linked with this build id. */
    char *build_id = memmem(bytes, size, "churnchurnchurn!", 16);
    long count = 0;
    for (time_t end = time(0) + atoi(argv[2]); time(0) < end; count++) {
        char path[64], old_path[64];
        sprintf(path, "./churn-%ld.so", count);
        sprintf(old_path, "./churn-%ld.so", count - 100);
        memcpy(build_id, &count, sizeof count);
        FILE *file = fopen(path, "w");
        fwrite(bytes, 1, size, file);
        fclose(file);
        if (fork() == 0) {
            ((void (*)(void))dlsym(dlopen(path, RTLD_NOW), "work"))();
            _exit(0);
        }
        wait(0);
        unlink(old_path);
    }
    printf("%ld\n", count);
}
#endif
