// A trampoline keeps x16 and x30, and a routine the rest. Once it has used `save`, x9 is the arena,
// x10 the process's private memory and x11 the thread's table. x6, x7 and x8 never hold anything for long.
.set .Lsaved, 160

// In the order of a request's frame, whose first word is left free.
.macro save
    sub sp, sp, #.Lsaved
    str x8, [sp, #8]
    stp x0, x1, [sp, #16]
    stp x2, x3, [sp, #32]
    stp x4, x5, [sp, #48]
    stp x6, x7, [sp, #64]
    stp x9, x10, [sp, #80]
    stp x11, x12, [sp, #96]
    stp x13, x14, [sp, #112]
    stp x15, x17, [sp, #128]
    mrs x9, nzcv
    stp x9, x30, [sp, #144]
    ldr x9, .Larena
    ldr x10, .Lprivate
.endm

.macro load_arguments
    ldr x8, [sp, #8]
    ldp x0, x1, [sp, #16]
    ldp x2, x3, [sp, #32]
    ldp x4, x5, [sp, #48]
.endm

.macro restore
    ldp x9, x30, [sp, #144]
    msr nzcv, x9
    load_arguments
    ldp x6, x7, [sp, #64]
    ldp x9, x10, [sp, #80]
    ldp x11, x12, [sp, #96]
    ldp x13, x14, [sp, #112]
    ldp x15, x17, [sp, #128]
    add sp, sp, #.Lsaved
.endm

// `size` is w or x. It leaves the old value in register 6 and the new one in 7.
.macro add_atomically size, address, amount
9:  ldaxr \size\()6, [\address]
    add \size\()7, \size\()6, #\amount
    stlxr w8, \size\()7, [\address]
    cbnz w8, 9b
.endm

// It leaves the old value in register 6, and the flags say whether that was equal.
.macro compare_and_swap size, address, expected, new
8:  ldaxr \size\()6, [\address]
    cmp \size\()6, \expected
    b.ne 9f
    stlxr w8, \new, [\address]
    cbnz w8, 8b
9:
.endm

// For a distance that no instruction holds.
.macro offset_from to, base, distance
    .if \distance < 0
    mov \to, #\distance
    .else
    movz \to, #(\distance) & 0xffff
    movk \to, #(\distance) >> 16, lsl #16
    .endif
    add \to, \base, \to
.endm

// Sets the zero flag if the recorder has gone.
.macro test_owner
    ldr w6, [x9, #{owner}]
    tst w6, #{tid_mask}
.endm

.macro unless_probed label
    ldrb w6, [x9, #{is_probed}]
    cbz w6, \label
    test_owner
    b.eq \label
.endm

.macro now to
    isb
    mrs \to, cntvct_el0
.endm

// Takes the signature off x30. Processors that have none take it for a `nop`.
.macro strip_link
    hint #7
.endm
