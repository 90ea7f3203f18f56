/* A whole program of exclusive loads and stores. It exits with 0 if each has stored what it should. */
#define FUNCTION(name) .type name, %function; name:
#define END(name) .size name, . - name

        .text
        .globl _start
FUNCTION(_start)
        adrp    x19, cell
        add     x19, x19, :lo12:cell
        bl      add_five
        bl      swap_if_equal
        bl      swap_pair
        bl      add_byte
        ldp     x0, x1, [x19]
        sub     x0, x0, #0x301
        sub     x1, x1, #9
        orr     x0, x0, x1
        cmp     x0, #0
        cset    x0, ne
        mov     x8, #93
        svc     #0
END(_start)

/* 1 + 5 * 6 + 1 instructions */
FUNCTION(add_five)
        mov     x2, #5
1:      ldaxr   w0, [x19]
        add     w0, w0, #1
        stlxr   w7, w0, [x19]
        cbnz    w7, 1b
        subs    x2, x2, #1
        b.ne    1b
        ret
END(add_five)

/* The first comparison fails: 2 + 5 + 6 instructions */
FUNCTION(swap_if_equal)
        mov     x1, #4
        mov     x3, #9
1:      ldxr    x0, [x19]
        cmp     x0, x1
        b.ne    2f
        stxr    w4, x3, [x19]
        cbnz    w4, 1b
        ret
2:      mov     x1, x0
        b       1b
END(swap_if_equal)

/* 5 instructions */
FUNCTION(swap_pair)
        mov     x3, #0x300
1:      ldaxp   x0, xzr, [x19]
        stlxp   w2, x3, x0, [x19]
        cbnz    w2, 1b
        ret
END(swap_pair)

/* 5 instructions */
FUNCTION(add_byte)
1:      ldxrb   w0, [x19]
        add     w0, w0, #1
        stxrb   w1, w0, [x19]
        cbnz    w1, 1b
        ret
END(add_byte)

        .bss
        .balign 16
cell:   .skip   16
        .section .note.GNU-stack, "", %progbits
