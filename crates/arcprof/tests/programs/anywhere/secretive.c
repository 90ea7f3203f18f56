/* Closes its files in /proc to its own user, as agents that hold keys do, and then loads a library. */
#include <dlfcn.h>
#include <sys/prctl.h>

int main(void) {
    prctl(PR_SET_DUMPABLE, 0);
    return !dlopen("libm.so.6", RTLD_NOW);
}
