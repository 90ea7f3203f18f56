// How a thread finds its table. It is known by its identity in x0, and where that may be another's
// too, by its id in w1, which is 0 otherwise.

// Gives the start of the identity's window in x2, and its end in x3.
.macro find_window
    ldr x2, .Lcounter_salt
    mul x2, x0, x2
    lsr x2, x2, #64 - {directory_bits}
    add x3, x10, #{directory}
    add x2, x3, x2, lsl #3
    add x3, x2, #8 * {directory_window}
.endm

.Lwindow:
    find_window
    ret

.macro find_sharers to
    offset_from \to, x10, ({directory}+{sharers})
.endm

// For whoever may take the table next. Changes x5.
.macro give_back
    str xzr, [x11, #{task}]
    str wzr, [x11, #{inner_tid}]
    sub x5, x11, x9
    ldr x6, [x9, #{first_table}]
    sub x5, x5, x6
    ldr x6, [x9, #{table_stride}]
    udiv x5, x5, x6
    add x5, x9, x5, lsl #2
    add x5, x5, #{table_layouts}
    ldrb w6, [x9, #{counts_calls}]
    cmp w6, #0
    ldr w6, [x10, #{layout}]
    mov w7, #{table_blank}
    csel w6, w6, w7, ne
    stlr w6, [x5]
.endm

// Gives x0 and w1 for the hooks of probes, whose rings have one writer. Changes x2.
.Lwho:
    mrs x0, tpidr_el0
    mov w1, #0
    find_sharers x2
    ldr w2, [x2]
    cbz x0, .Lask_kernel_who
    cbnz w2, .Lask_kernel_who
    ret
.Lask_kernel_who:
    mov x2, x30
    mov x8, #{gettid}
    bl .Lsyscall
    mov w1, w0
    mrs x6, tpidr_el0
    cmp x6, #0
    csel x0, x0, x6, eq
    ret x2

// Finds or takes the table, or gives 0. Changes x2 to x5.
.Lown_table:
    find_window
    mov x4, #0
.Ltry_slot:
    ldar x11, [x2]
    cbnz x11, .Lcompare_slot
    cmp x4, #0
    csel x4, x2, x4, eq
    b .Lnext_slot
.Lcompare_slot:
    ldr x5, [x11, #-8]
    cmp x5, #{no_table_left}
    ldr x5, [x11, #{identity}]
    ccmp x5, x0, #0, ne
    b.ne .Lnext_slot
    cbz w1, .Lhas_chosen
    add x5, x11, #{inner_tid}
    compare_and_swap w, x5, wzr, w1
    ccmp w6, w1, #4, ne
    b.eq .Lhas_chosen
.Lnext_slot:
    add x2, x2, #8
    cmp x2, x3
    b.lo .Ltry_slot
    cbz x4, .Lhas_none
    // A table may have been another process's, so its keys must hold for this one's layout.
    add x2, x9, #{table_layouts}
    ldr w3, [x10, #{layout}]
    mov x5, #0
.Ltry_table:
    ldr w7, [x2]
    mov w6, #{table_blank}
    cmp w7, w3
    ccmp w7, w6, #4, ne
    ccmp w7, #0, #4, ne
    b.ne .Lnext_table
    mov w11, #{table_in_use}
    compare_and_swap w, x2, w7, w11
    b.eq .Ltaken
.Lnext_table:
    add x2, x2, #4
    add x5, x5, #1
    ldr x6, [x9, #{table_count}]
    cmp x5, x6
    b.lo .Ltry_table
.Lhas_none:
    mov x11, #0
.Lhas_chosen:
    ret
.Ltaken:
    ldr x6, [x9, #{table_stride}]
    ldr x7, [x9, #{first_table}]
    madd x5, x5, x6, x7
    add x11, x9, x5
    str x5, [x11, #-8]
    str x0, [x11, #{identity}]
    str w1, [x11, #{inner_tid}]
    compare_and_swap x, x4, xzr, x11
    b.eq .Lhas_chosen
    give_back
    b .Lown_table

// Gives back the tables of that thread. Changes x2 to x5.
.Lrelease:
    find_window
.Lrelease_slot:
    ldar x11, [x2]
    cbz x11, .Lreleased_slot
    ldr x4, [x11, #-8]
    cmp x4, #{no_table_left}
    b.eq .Lclear_slot
    ldr x5, [x11, #{identity}]
    cmp x5, x0
    b.ne .Lreleased_slot
    cbz w1, .Lclear_slot
    ldr w5, [x11, #{inner_tid}]
    cmp w5, w1
    b.ne .Lreleased_slot
.Lclear_slot:
    compare_and_swap x, x2, x11, xzr
    b.ne .Lreleased_slot
    cmp x4, #{no_table_left}
    b.eq .Lreleased_slot
    give_back
.Lreleased_slot:
    add x2, x2, #8
    cmp x2, x3
    b.lo .Lrelease_slot
    ret
