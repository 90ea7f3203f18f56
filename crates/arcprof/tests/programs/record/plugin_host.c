/* usage: host [--keep] N (LIBRARY CALLS)...
 * Runs each plugin in turn, and unloads it unless told to keep it. Fails if a timer or a signal
 * handler is left once they are all unloaded. */
#include <dlfcn.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    int keep = strcmp(argv[1], "--keep") == 0;
    for (int i = 2 + keep; i + 1 < argc; i += 2) {
        void *library = dlopen(argv[i], RTLD_NOW);
        if (!library) return puts(dlerror());
        ((void (*)(int, long))dlsym(library, "plugin_run"))(atoi(argv[i + 1]), atol(argv[1 + keep]));
        if (!keep) dlclose(library);
    }
    if (keep) return 0;
    FILE *timers = fopen("/proc/self/timers", "r");
    if (timers && fgetc(timers) != EOF) return 3;
    for (int signal = 1; signal < NSIG; signal++) {
        struct sigaction action;
        if (sigaction(signal, 0, &action) == 0 && action.sa_handler != SIG_DFL && action.sa_handler != SIG_IGN) return 4;
    }
    return 0;
}
