/* `main` has one of each kind of instruction that depends on its own address, runs each of its
   instructions once, and returns 0 only if all have worked. */
        .text
        .globl main
        .type main, %function
main:   stp     x29, x30, [sp, #-16]!
        adr     x7, seven
        ldr     x0, [x7]
        adrp    x1, seven
        ldr     x1, [x1, :lo12:seven]
        ldr     x2, seven
        ldrsw   x3, minus
        ldr     d0, seven
        fmov    x4, d0
        bl      add_all
        adr     x30, add_all
        blr     x30
        cbz     x0, wrong
        cbnz    x0, 1f
2:      tbz     x0, #0, wrong
        tbnz    x0, #0, 3f
4:      cmp     x0, #47
        b.ne    wrong
        b.eq    5f
1:      b       2b
3:      adr     x1, 4b
        br      x1
5:      mov     x0, #0
        ldp     x29, x30, [sp], #16
        ret
        .size main, . - main

add_all:
        add     x0, x0, x1
        add     x0, x0, x2
        add     x0, x0, x3
        add     x0, x0, x4
        ret
wrong:  udf     #0
        .balign 8
seven:  .quad   7
minus:  .word   -1
        .section .note.GNU-stack, "", %progbits
