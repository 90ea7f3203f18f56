/* usage: paced FOLDER WINDOWS
 * Works in rounds until so many new windows have appeared in the folder, and prints the number of
 * rounds. Each round has one page fault in `touch`, one leak of 8 bytes in `allocate`, and 100 calls
 * of `handle`, half of each kind. */
#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "spin.h"

KEEP int handle(int kind) {
    SPIN(2000);
    return kind;
}

KEEP void touch(volatile char *page) { *page = 1; }

void *volatile block;

KEEP void allocate(void) { block = malloc(8); }

static int has_new_window(const char *path) {
    static char newest[256];
    int is_new = 0;
    DIR *folder = opendir(path);
    for (struct dirent *entry; folder && (entry = readdir(folder));) {
        if (entry->d_name[0] == '2' && strcmp(entry->d_name, newest) > 0) {
            strcpy(newest, entry->d_name);
            is_new = 1;
        }
    }
    if (folder) closedir(folder);
    return is_new;
}

int main(int argc, char **argv) {
    long rounds = 0;
    has_new_window(argv[1]);
    for (int windows = atoi(argv[2]); windows > 0; windows -= has_new_window(argv[1])) {
        char *page = mmap(0, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
        touch(page);
        munmap(page, 4096);
        allocate();
        for (int call = 0; call < 100; call++) handle(call % 2);
        usleep(1000);
        rounds++;
    }
    printf("%ld\n", rounds);
}
