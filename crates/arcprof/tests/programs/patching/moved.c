// Nearly all the time of `root` is in the instructions that a patch displaces.
__asm__(".text; .p2align 4; .type root, @function; root: .cfi_startproc;"
        "sqrtsd %xmm0, %xmm0; sqrtsd %xmm0, %xmm0; ret; .cfi_endproc; .size root, . - root");
double root(double);

__attribute__((noinline)) double caller(void) {
    double value = 1;
    for (long i = 0; i < 20000000; i++) value = root(value + 12345.678);
    return value;
}

int main(void) { return caller() < 0; }
