/* Saves and restores the flags, and fails if it finds that it is being single-stepped. */
long flags(void);
__asm__(".text; .type flags, @function; flags: pushf; mov (%rsp), %rax; popf; ret; .size flags, . - flags");

int main(void) { return ((flags() | flags() | flags()) & 0x100) != 0; }
