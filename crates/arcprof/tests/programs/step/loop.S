/* A whole program whose counts are known by construction: 2 * ROUNDS + 14 instructions. */
        .text
        .globl _start
        .type _start, @function
#ifdef __aarch64__
_start: bl      spin
        bl      fill
        mov     x8, #93
        mov     x0, #7
        svc     #0
        .size _start, . - _start

        .type spin, @function
spin:   ldr     w1, =ROUNDS
spin_loop:
        subs    w1, w1, #1
        b.ne    spin_loop
spin_end:
        nop
        ret
        .size spin, . - spin

        .type fill, @function
fill:   adrp    x0, buffer
        add     x0, x0, :lo12:buffer
        stp     xzr, xzr, [x0], #16
        stp     xzr, xzr, [x0], #16
        stp     xzr, xzr, [x0], #16
        ret
        .size fill, . - fill
#else
_start: call    spin
        call    fill
        mov     $60, %eax
        mov     $7, %edi
        syscall
        .size _start, . - _start

        .type spin, @function
spin:   mov     $ROUNDS, %ecx
spin_loop:
        dec     %ecx
        jnz     spin_loop
spin_end:
        nop
        ret
        .size spin, . - spin

        .type fill, @function
fill:   lea     buffer(%rip), %rdi
        mov     $1000, %ecx
        xor     %eax, %eax
        rep stosb
        rep stosb                       /* with nothing left to do */
        ret
        .size fill, . - fill
#endif

        .lcomm buffer, 1000
        .section .note.GNU-stack, "", @progbits
