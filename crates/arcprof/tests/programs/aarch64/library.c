/* A library that spends three quarters of its time in `heavy`. */
#include "anywhere/burn.h"

KEEP void light(void) { BURN(0.01); }
KEEP void heavy(void) { BURN(0.03); }
KEEP void work(void) {
    for (int i = 0; i < 5; i++) {
        light();
        heavy();
    }
}
