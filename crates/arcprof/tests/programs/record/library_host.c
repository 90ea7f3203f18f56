#include "spin.h"

void lib_entry(void);

KEEP void exe_work(void) { SPIN(30000000); }

int main(void) {
    exe_work();
    for (int i = 0; i < 9; i++) lib_entry();
    return 0;
}
