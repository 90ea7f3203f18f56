/* Knows nothing of profiling. With an argument, it is killed before it can exit. */
#include <dlfcn.h>
#include <signal.h>

int main(int argc, char **argv) {
    void *library = dlopen("./libwork.so", RTLD_NOW);
    ((void (*)(void))dlsym(library, "work"))();
    if (argc > 1 && argv[1]) raise(SIGKILL);
    return dlclose(library);
}
