// Loads each plugin in turn, at one address, and has it call back as often as the argument after it says.
#include <dlfcn.h>
#include <stdlib.h>

__attribute__((noinline)) void callback(void) { __asm__ volatile("nop; nop"); }

int main(int argc, char **argv) {
    for (int i = 1; i < argc; i += 2) {
        void *plugin = dlopen(argv[i], RTLD_NOW);
        void (**run)(void (*)(void), int) = dlsym(plugin, "entry");
        (*run)(callback, atoi(argv[i + 1]));
        dlclose(plugin);
    }
}
