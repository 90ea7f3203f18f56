/* Loads two libraries in turn at one address; with -DNAME=..., it is one of them. */
#include "burn.h"
#include <dlfcn.h>

#ifdef NAME
KEEP void NAME(double seconds) { BURN(seconds); }
#else
static void run(const char *library, const char *name, double seconds) {
    void *handle = dlopen(library, RTLD_NOW);
    ((void (*)(double))dlsym(handle, name))(seconds);
    dlclose(handle);
}

int main(void) {
    for (int i = 0; i < 10; i++) {
        run("./first.so", "first", 0.01);
        run("./other.so", "other", 0.03);
    }
}
#endif
