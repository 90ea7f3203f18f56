/* usage: twins ROUNDS [COMMAND]
 * Loads first.so and other.so in turn at one address, and prints the CPU time of each. With a
 * command, which gets the library's name as $0, it runs that and loads plugin.so instead.
 * With -DNAME=..., this is one of the libraries. */
#include "burn.h"
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

#ifdef NAME
#ifdef LARGE
const char ballast[2 << 20] = {1};
#endif
KEEP void NAME(double seconds) { BURN(seconds); }
#else
static double run(const char *command, const char *name, double seconds) {
    char text[200];
    if (command) {
        snprintf(text, sizeof text, "sh -c '%s' %s", command, name);
        if (system(text)) exit(1);
    }
    snprintf(text, sizeof text, "./%s.so", command ? "plugin" : name);
    void *handle = dlopen(text, RTLD_NOW);
    void (*function)(double) = dlsym(handle, name);
    double start = cpu_seconds();
    function(seconds);
    seconds = cpu_seconds() - start;
    dlclose(handle);
    return seconds;
}

int main(int argc, char **argv) {
    double first = 0, other = 0, rounds = atoi(argv[1]);
    for (int i = 0; i < rounds; i++) {
        first += run(argv[2], "first", 0.4 / rounds);
        other += run(argv[2], "other", 1.2 / rounds);
    }
    printf("first %f\nother %f\n", first, other);
}
#endif
