// Reads memory that may not be there, with no fault. The kernel can, in a microsecond. A page that
// it has read, and that the recorder has then found to be no file's, is read directly for as long as
// the process's mappings keep their version. A larger page counts as several of 4 KB.

// Copies at most x17 bytes from x16 to the block, and goes on at `copied` with their number in x0.
.Lcopy:
    mov x0, #0
    cmp x16, #4096
    b.lo .Lcopied
    cbz x17, .Lcopied
    mov x1, sp
    eor x1, x1, x16
    cmp x1, #4096
    b.hs .Lcopy_if_readable
    bl .Lcopy_within_page
    cbnz x0, .Lcopied
    b .Lcopy_by_kernel
.Lcopy_if_readable:
    lsr x1, x16, #{address_bits}
    cbnz x1, .Lcopy_by_kernel
    and x2, x16, #-4096
    add x5, x11, #{hazard}
    compare_and_swap x, x5, xzr, x2
    b.ne .Lcopy_by_kernel
    dmb ish
    ldr x1, [x10, #{version}]
    eor x1, x1, x2
    lsr x2, x2, #12
    and x2, x2, #{readable_pages} - 1
    offset_from x3, x11, {readable}
    ldr x2, [x3, x2, lsl #3]
    cmp x1, x2
    b.ne .Lleave_page
    bl .Lcopy_within_page
.Lleave_page:
    stlr xzr, [x5]
    cbnz x0, .Lcopied

// On the stack: the two vectors, the version and the ticks.
.Lcopy_by_kernel:
    ldr w0, [x10, #{may_not_read}]
    cbnz w0, .Lrefused
    add x0, x10, #{version}
    ldar x0, [x0]
    ldr x1, [x10, #{changing}]
    cmp x1, #0
    csinv x0, x0, xzr, eq
    now x1
    add x2, x14, #16
    stp x2, x17, [sp, #-48]!
    stp x16, x17, [sp, #16]
    stp x0, x1, [sp, #32]
    mov x8, #{process_vm_readv}
    ldr w0, [x11, #{inner_tid}]
    mov x1, sp
    mov x2, #1
    add x3, sp, #16
    mov x4, #1
    mov x5, #0
    bl .Lsyscall
    ldp x1, x2, [sp, #32]
    add sp, sp, #48
    add_stall x2
    cmn x0, #{bad_address}
    b.eq .Lnothing_copied
    cmp x0, #0
    b.le .Lrefused
    lsr x2, x16, #{address_bits}
    cbnz x2, .Lhas_proposed
    cmn x1, #1
    b.eq .Lhas_proposed
    and x2, x16, #-4096
    eor x1, x1, x2
    lsr x2, x2, #12
    and x2, x2, #{candidate_count} - 1
    offset_from x3, x11, {candidates}
    str x1, [x3, x2, lsl #3]
.Lhas_proposed:
    ldrb w1, [x12, #{step_is_terminated}]
    cbz w1, .Lcopied
    mov x1, x0
    mov x0, #0
    add x2, x14, #16
.Lseek_nul:
    ldrb w3, [x2, x0]
    add x0, x0, #1
    cbz w3, .Lcopied
    cmp x0, x1
    b.lo .Lseek_nul
    b .Lcopied
// The recorder reads it instead.
.Lrefused:
    mov w0, #{waits}
    strb w0, [x13, #{hit_is_waiting}]
.Lnothing_copied:
    mov x0, #0
    b .Lcopied

// The same, but it returns, and gives 0 if the page ended first. Changes x1 to x4.
.Lcopy_within_page:
    mov x0, #0
    add x1, x14, #16
    ldrb w2, [x12, #{step_is_terminated}]
    mov x3, #4096
    and x4, x16, #4095
    sub x3, x3, x4
    cmp x3, x17
    csel x3, x3, x17, lo
.Lcopy_more:
    add x4, x0, #8
    cmp x4, x3
    ccmp w2, #0, #0, ls
    b.ne .Lcopy_byte
    ldr x6, [x16, x0]
    str x6, [x1, x0]
    mov x0, x4
    b .Lhas_copied_some
.Lcopy_byte:
    ldrb w6, [x16, x0]
    strb w6, [x1, x0]
    add x0, x0, #1
    cmp w6, w2
    b.lo .Lhas_copied_all
.Lhas_copied_some:
    cmp x0, x3
    b.lo .Lcopy_more
    cmp x0, x17
    csel x0, x0, xzr, eq
.Lhas_copied_all:
    ret

// Changes x0. The version's bits lie where an address of a page has none.
.Lnew_version:
    add x0, x9, #{versions}
    add_atomically w, x0, 1
    and x7, x7, #(1 << (76 - {address_bits})) - 1
    ror x7, x7, #64 - {address_bits}
    str x7, [x10, #{version}]
    dmb ish
    ret

// Before the system call that has been saved, which may take pages away: no thread starts to read
// directly from now on, and those that are reading such a page are waited for.
.Lbegin_change:
    mov x17, x30
    add x0, x10, #{changing}
    add_atomically w, x0, 1
    bl .Lnew_version
    load_arguments
    // The kernel rounds the length up to its pages.
    add x1, x1, #{largest_page}
    cmp w8, #{brk}
    b.eq .Lmay_take_any
    cmp w8, #{mremap}
    b.ne .Lhas_extent
.Lmay_take_any:
    mov x1, #-1
.Lhas_extent:
    ldr x11, [x9, #{first_table}]
    add x11, x11, x9
    add x12, x9, #{table_layouts}
    mov x13, #0
.Lcheck_thread:
    ldr w2, [x12, x13, lsl #2]
    cbz w2, .Lchecked
    add x2, x11, #{hazard}
    ldar x3, [x2]
    cbz x3, .Lnext_thread
    sub x4, x3, x0
    cmp x4, x1
    b.hs .Lnext_thread
    now x4
.Lspin:
    yield
    ldar x5, [x2]
    cmp x5, x3
    b.ne .Lnext_thread
    now x5
    sub x5, x5, x4
    ldr x6, [x9, #{patience_ticks}]
    cmp x5, x6
    b.lo .Lspin
    // It was killed there, or led away by a signal handler.
    str xzr, [x2]
.Lnext_thread:
    ldr x2, [x9, #{table_stride}]
    add x11, x11, x2
    add x13, x13, #1
    ldr x2, [x9, #{table_count}]
    cmp x13, x2
    b.lo .Lcheck_thread
.Lchecked:
    ret x17

.Lend_change:
    save
    bl .Lnew_version
    add x0, x10, #{changing}
    add_atomically w, x0, -1
    b .Ldecided
