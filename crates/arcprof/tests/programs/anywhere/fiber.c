/* All the work is in body > heavy, on a fiber. */
#include "burn.h"
#include <stdlib.h>
#include <ucontext.h>

KEEP void heavy(void) { BURN(0.15); }
KEEP void body(void) { heavy(); NO_TAIL_CALL; }

int main(void) {
    static ucontext_t scheduler, fiber;
    getcontext(&fiber);
    fiber.uc_stack = (stack_t){.ss_sp = calloc(1, 1 << 16), .ss_size = 1 << 16};
    fiber.uc_link = &scheduler;
    makecontext(&fiber, body, 0);
    return swapcontext(&scheduler, &fiber);
}
