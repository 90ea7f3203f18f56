/* A whole program with what only hand-written code does. It exits with 0 if all went as it should.
   With GUARDED it has branch target identification and pointer authentication. */
#ifdef GUARDED
        .arch armv8.5-a
#define PAD(kind) bti kind
#define SIGN paciasp
#define RETURN retaa
        .section .note.gnu.property, "a"
        .balign 8
        .long 4, 16, 5
        .asciz "GNU"
        .long 0xc0000000, 4, 3, 0
#else
#define PAD(kind) nop
#define SIGN nop
#define RETURN ret
#endif

        .macro function name
        .type \name, @function
\name:  .cfi_startproc
        .endm
        .macro end name
        .cfi_endproc
        .size \name, . - \name
        .endm
        .macro expect register, value
        cmp     \register, \value
        b.ne    fail
        .endm

        .text
        .globl _start
function _start
        mov     x19, #10
1:      bl      keeps_state
        bl      literals
        bl      table_inside
        bl      calls_through_link
        mov     x0, #0
        bl      switch
        expect  x0, #3
        mov     x0, #1
        bl      switch
        expect  x0, #2
        mov     x0, #5
        adr     x1, counts_down
        blr     x1
        mov     x0, #3
        bl      loops_back
        mov     x0, #0
        bl      jumps_if_zero
        bl      falls_through
        bl      jumps_through_pointer
        bl      odd_stacks
#ifdef GUARDED
        bl      signed_calls
#endif
        subs    x19, x19, #1
        b.ne    1b
        mov     x0, #0
        b       2f
fail:   mov     x0, #1
2:      mov     x8, #93
        svc     #0
end _start

/* Registers, flags and the words just below the stack pointer last through every kind of jump. */
function keeps_state
        mov     x20, x30
        .irp    n, 0, 1, 2, 3, 8, 16, 17, 18, 30
        mov     x\n, #100 + \n
        .endr
        stp     x0, x1, [sp, #-16]
        stp     x2, x3, [sp, #-128]
        mov     x9, #0xa0000000
        msr     nzcv, x9
        cbnz    x0, 1f
        b       fail
1:      adr     x10, 2f
        br      x10
2:      PAD(j)
        adr     x10, 3f
        br      x10
        nop
3:      PAD(j)
        tbz     x0, #0, 4f
        b       fail
4:      mrs     x10, nzcv
        expect  x10, x9
        .irp    n, 0, 1, 2, 3, 8, 16, 17, 18, 30
        expect  x\n, #100 + \n
        .endr
        ldur    x0, [sp, #-8]
        expect  x0, #101
        ldur    x0, [sp, #-128]
        expect  x0, #102
        ret     x20
end keeps_state

/* These literals read as instructions. */
function literals
        ldr     w0, 1f
        ldrsw   x1, 1f
        ldr     x2, 2f
        ldr     d0, 2f
        ldr     q1, 2f
        prfm    pldl1keep, 3f
        b       3f
1:      .long   0xd503201f
2:      .quad   0xd65f03c0d503201f, 0x9100040091000400
3:      movz    w3, #0x201f
        movk    w3, #0xd503, lsl #16
        expect  w0, w3
        sxtw    x3, w3
        expect  x1, x3
        expect  w2, w3
        fmov    x0, d0
        expect  x0, x2
        mov     w0, v1.s[3]
        movz    w3, #0x0400
        movk    w3, #0x9100, lsl #16
        expect  w0, w3
        ret
end literals

/* A table of offsets that read as instructions, and code to which only that leads. */
function table_inside
        adr     x1, 1f
        mov     x0, #4
        ldrb    w0, [x1, x0]
        add     x1, x1, x0
        br      x1
1:      .byte   0, 4, 0, 0x91, 12, 4, 0, 0x91, 0, 4, 0, 0x91
        PAD(j)
        mov     x0, #3
2:      subs    x0, x0, #1
        b.ne    2b
        ret
end table_inside

function calls_through_link
        SIGN
        stp     x29, x30, [sp, #-16]!
        adr     x30, return_address
        blr     x30
1:      adr     x1, 1b
        expect  x0, x1
        ldp     x29, x30, [sp], #16
        RETURN
end calls_through_link

function return_address
        PAD(c)
        mov     x0, x30
        ret
end return_address

/* The second case starts in the middle of a block. */
function switch
        adr     x1, 1f
        add     x1, x1, x0, lsl #3
        mov     x0, #0
        br      x1
1:      PAD(j)
        add     x0, x0, #1
        PAD(j)
        add     x0, x0, #2
        ret
end switch

/* Its loop starts right after its landing pad, and is entered from another function too. */
function counts_down
        PAD(c)
.Lcount:
        subs    x0, x0, #1
        b.ne    .Lcount
        ret
end counts_down

function loops_back
        subs    x0, x0, #1
        b.ne    loops_back
        mov     x0, #2
        b       .Lcount
end loops_back

function jumps_if_zero
        cbz     x0, fallen_into
        b       fail
end jumps_if_zero

function falls_through
        nop
end falls_through

function fallen_into
        PAD(jc)
        PAD(j)
        ret
end fallen_into

function jumps_through_pointer
        adr     x2, fallen_into
        br      x2
end jumps_through_pointer

/* Nothing can be stored at these stack pointers. */
function odd_stacks
        mov     x20, sp
        mov     x21, x30
        mov     x0, #0
        mov     sp, x0
        bl      return_address
        adr     x1, return_address
        blr     x1
        sub     sp, x20, #8
        bl      jumps_through_pointer
        mov     sp, x20
        ret     x21
end odd_stacks

#ifdef GUARDED
function signed_calls
        SIGN
        stp     x29, x30, [sp, #-16]!
        adr     x30, return_address
        mov     x17, #77
        pacia   x30, x17
        blraa   x30, x17
        adr     x1, calls_through_link
        paciza  x1
        blraaz  x1
        ldp     x29, x30, [sp], #16
        autiasp
        adr     x16, return_address
        pacib   x16, sp
        brab    x16, sp
end signed_calls
#endif

#ifdef CRAMPED
/* So much code, and so much data above it, that little room is left within a branch's reach. */
function unused
        .rept   200000
        nop
        .endr
        ret
end unused
        .lcomm  data, 200 << 20
#endif

        .section .note.GNU-stack, "", @progbits
