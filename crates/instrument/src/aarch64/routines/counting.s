// These take the counter in x16, and have the trampoline's frame: x13 to x17 go into it, and then
// the target and the return address. Until a key is missing they change no flag.
//
// A count is added atomically, since a signal handler could come between a load and a store. So
// any table of the process will do, and a thread takes the first in its window.
.Lcount_jump:
    stp x14, x15, [sp, #16]
    stp x17, x13, [sp, #32]
    ldr x17, [sp, #48]
    ldr x15, .Ltarget_salt
    mul x17, x17, x15
    b .Lby_return_address
.Lcount_entry:
    stp x14, x15, [sp, #16]
    stp x17, x13, [sp, #32]
    str xzr, [sp, #48]
    mov x17, #0
.Lby_return_address:
    mov x13, x30
    ldr x30, [sp, #8]
    strip_link
    str x30, [sp, #56]
    add x17, x17, x30
    mov x30, x13
    ldr x15, .Lcounter_salt
    madd x17, x16, x15, x17
    b .Lcount_key
.Lcount:
    stp x14, x15, [sp, #16]
    stp x17, x13, [sp, #32]
    stp xzr, xzr, [sp, #48]
    ldr x15, .Lcounter_salt
    mov x17, x16
.Lcount_key:
    mrs x14, tpidr_el0
    mul x14, x14, x15
    lsr x14, x14, #64 - {directory_bits}
    ldr x15, .Lprivate
    add x15, x15, #{directory}
    ldr x14, [x15, x14, lsl #3]
    cbz x14, .Lmiss
    add x14, x14, w17, uxth #4
    ldr x15, [x14], #8
    eor x15, x15, x17
    cbnz x15, .Lmiss
.Lincrement:
    ldxr x15, [x14]
    add x15, x15, #1
    stxr w13, x15, [x14]
    cbnz w13, .Lincrement
.Lcounted:
    ldp x14, x15, [sp, #16]
    ldp x17, x13, [sp, #32]
    ret

// Here x17 is the key, and x14 an entry.
.Lmiss:
    save
    mrs x0, tpidr_el0
    bl .Lwindow
    ldar x11, [x2]
    cbnz x11, .Lhas_table
    mov x12, x2
    mov w1, #0
    bl .Lown_table
    cbnz x11, .Lhas_table
    add x11, x10, #{exhausted_table}
    compare_and_swap x, x12, xzr, x11
.Lhas_table:
    ldr x0, [x11, #-8]
    cmp x0, #{no_table_left}
    b.eq .Lshared
    mov w12, w17
    mov w13, #8
.Lprobe:
    add x14, x11, w12, uxth #4
    ldr x0, [x14]
    cmp x0, x17
    b.eq .Lfound
    cbz x0, .Lvacant
    add w12, w12, #4096
    add w12, w12, #3
    subs w13, w13, #1
    b.ne .Lprobe
    b .Lshared
.Lvacant:
    bl .Llog
    b.hs .Lshared
    compare_and_swap x, x14, xzr, x17
    b .Lprobe
.Lfound:
    add x14, x14, #8
.Ladd_one:
    add_atomically x, x14, 1
    restore
    b .Lcounted

// The table that all threads and forks share is as exact, but slower.
.Lshared:
    ldr w0, [x10, #{layout}]
    ldr x1, .Llayout_salt
    madd x17, x0, x1, x17
    ldr x1, .Lcounter_salt
    mul x12, x17, x1
    lsr x12, x12, #64 - {shared_bits}
    mov w13, #256
    offset_from x11, x9, {shared_table}
.Lprobe_shared:
    and x12, x12, #(1 << {shared_bits}) - 1
    add x14, x11, x12, lsl #4
    ldr x0, [x14]
    cmp x0, x17
    b.eq .Lfound
    cbnz x0, .Lnext_shared
    bl .Llog
    b.hs .Llost
    compare_and_swap x, x14, xzr, x17
    b .Lprobe_shared
.Lnext_shared:
    add x12, x12, #1
    subs w13, w13, #1
    b.ne .Lprobe_shared
.Llost:
    add x14, x9, #{lost_calls}
    b .Ladd_one

// Logs the key for the entry. Changes x0 to x2, and sets the carry if it could not.
.Llog:
    add x0, x9, #{log_length}
    add_atomically x, x0, 1
    ldr x0, [x9, #{log_capacity}]
    cmp x6, x0
    b.hs .Llogged
    offset_from x0, x9, {log}
    mov x1, #{record_size}
    madd x0, x6, x1, x0
    sub x1, x14, x9
    str x1, [x0, #{record_entry}]
    str w16, [x0, #{record_counter}]
    ldr w1, [x10, #{layout}]
    str w1, [x0, #{record_layout}]
    ldp x1, x2, [sp, #.Lsaved + 48]
    str x1, [x0, #{record_target}]
    str x2, [x0, #{record_return}]
    add x0, x0, #{record_key}
    stlr x17, [x0]
.Llogged:
    ret
