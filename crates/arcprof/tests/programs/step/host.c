/* usage: host LIBRARY... Loads each in turn, calls it ten times and unloads it. */
#include <dlfcn.h>

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i++) {
        void *library = dlopen(argv[i], RTLD_NOW);
        void (*run)(void) = (void (*)(void))dlsym(library, "plugin_run");
        for (int call = 0; call < 10; call++) run();
        dlclose(library);
    }
}
