/* Calls `counted` 7 times, and prints its environment and whether it finds the auxiliary vector
 * after that, as Go does. */
#include "spin.h"
#include <elf.h>
#include <stdio.h>

KEEP void counted(void) { NO_TAIL_CALL; }

int main(int argc, char **argv, char **entry) {
    for (int i = 0; i < 7; i++) counted();
    for (; *entry; entry++) puts(*entry);
    unsigned long *pair = (unsigned long *)(entry + 1);
    while (pair[0] != AT_NULL && pair[0] != AT_PAGESZ) pair += 2;
    printf("page size %lu\n", pair[1]);
    return 0;
}
