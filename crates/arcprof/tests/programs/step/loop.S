/* A whole program whose counts are known by construction: 2 * ROUNDS + 14 instructions. */
        .text
        .globl _start
        .type _start, @function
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

        .lcomm buffer, 1000
        .section .note.GNU-stack, "", @progbits
