/* Calls `mark` once in each of 100 plugins. Some are unloaded at once, and some get a namespace. */
#define _GNU_SOURCE
#include "spin.h"
#include <dlfcn.h>
#include <stdio.h>

#ifdef PLUGIN
KEEP void mark(long rounds) {
    while (rounds--) __asm__ volatile("");
}
#else
int main(void) {
    for (int i = 0; i < 100; i++) {
        char path[32];
        snprintf(path, sizeof path, "./p%d.so", i);
        void *plugin = i % 40 == 5 ? dlmopen(LM_ID_NEWLM, path, RTLD_NOW) : dlopen(path, RTLD_NOW);
        ((void (*)(long))dlsym(plugin, "mark"))(i < 90 ? 1 : 50000000);
        if (i % 10 == 3) dlclose(plugin);
    }
    puts("ok");
}
#endif
