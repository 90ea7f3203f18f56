/* usage: isolated_host deepbind|dlmopen (LIBRARY CALLS)... Runs and unloads each plugin in turn. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

int main(int argc, char **argv) {
    for (int i = 2; i + 1 < argc; i += 2) {
        void *library = strcmp(argv[1], "dlmopen") == 0 ? dlmopen(LM_ID_NEWLM, argv[i], RTLD_LAZY)
                                                        : dlopen(argv[i], RTLD_LAZY | RTLD_DEEPBIND);
        if (!library) return puts(dlerror());
        ((void (*)(int, long))dlsym(library, "plugin_run"))(atoi(argv[i + 1]), 5000000);
        dlclose(library);
    }
    return 0;
}
