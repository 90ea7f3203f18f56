/* Adds to its own counts through the live file, so that they pass 16 and 32 bits at once:
 * 5,000,000,000 calls of `work`, and 200,000 samples in it. */
#include "spin.h"
#include <fcntl.h>
#include <stdint.h>
#include <stdio.h>
#include <sys/mman.h>
#include <unistd.h>

KEEP void work(void) { SPIN(50000000); }
KEEP void after_work(void) {}

__attribute__((no_instrument_function)) int main(void) {
    work();
    char name[64];
    sprintf(name, "gmon.out.%d.live", getpid());
    char *file = mmap(0, 1 << 16, PROT_READ | PROT_WRITE, MAP_SHARED, open(name, O_RDWR), 0);
    int samples_added = 0;
    for (uint32_t *entry = (uint32_t *)(file + 128); entry[0]; entry += entry[1] / 4) {
        for (int i = 0; entry[0] == 2 && i < 51; i++) {
            uint64_t *record = (uint64_t *)entry + 1 + 5 * i;
            if (record[1] < (uint64_t)work || record[1] >= (uint64_t)after_work) continue;
            if (record[0] != 1) record[2] = 5000000000;
            else record[2] = samples_added++ ? 0 : 200000;
        }
    }
    return !samples_added;
}
