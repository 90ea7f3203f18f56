// The child of a `vfork` has used its parent's directory, and may have been killed.
.Lafter_vfork:
    save
    cbz x0, .Lin_child
    tbnz x0, #63, .Lshares_no_more
    unless_probed .Lshares_no_more
    mov w1, w0
    mrs x0, tpidr_el0
    bl .Lrelease
.Lshares_no_more:
    find_sharers x0
    add_atomically w, x0, -1
    b .Ldecided

// A new thread may have the pointer of one whose end went unseen.
.Lafter_clone:
    save
    cbnz x0, .Ldecided
    mrs x0, tpidr_el0
    mov w1, #0
    bl .Lrelease
.Lin_child:
    unless_probed .Ldecided
    // The first process of a pid namespace has no parent there.
    mov x8, #{getppid}
    svc #0
    cbnz x0, .Ldecided
    mov w0, #1
    str w0, [x10, #{has_own_pids}]
    b .Ldecided

.macro if_call number, label
    cmp w8, #\number
    b.eq \label
.endm

// Stands before a system call. It leaves in x16 0 if the call is to be made as usual, 1 if it has
// been made, 2 if it needs `after_clone`, 4 for `after_vfork` and 8 for `end_change`.
.Lbefore_syscall:
    save
    mov x16, #0
    if_call {clone}, .Lcloning
    if_call {clone3}, .Lcloning_by_structure
    if_call {mmap}, .Lmapping
    .irp number, {munmap}, {mremap}, {mprotect}, {pkey_mprotect}, {brk}
    if_call \number, .Lunmapping
    .endr
    if_call {madvise}, .Ladvising
    if_call {exit}, .Lgive_back_table
    if_call {exit_group}, .Lgive_back_table
    if_call {execve}, .Lexecuting
    if_call {execveat}, .Lexecuting
    if_call {seccomp}, .Ltell
    if_call {mlockall}, .Ltell
    cmp w8, #{setrlimit}
    ccmp w0, #{address_space}, #0, eq
    b.eq .Ltell
    if_call {prlimit}, .Llimiting
    cmp w8, #{prctl}
    b.ne .Ldecided
    cmp w0, #{set_tsc}
    ccmp w0, #{set_seccomp}, #4, ne
    b.ne .Ldecided
.Ltell:
    bl .Lask
.Ldecided:
    restore
    ret
.Llimiting:
    cbz x2, .Ldecided
    cmp w1, #{address_space}
    b.eq .Ltell
    b .Ldecided
.Lcloning_by_structure:
    // Programs ask whether the kernel has the call by giving it no structure, or a short one.
    cmp x0, #4096
    b.lo .Ldecided
    cmp x1, #64
    b.lo .Ldecided
    ldr x0, [x0]
.Lcloning:
    mov x16, #2
    tst x0, #{clone_vm}
    b.eq .Ldecided
    tst x0, #{clone_settls}
    b.ne .Ldecided
    mov x16, #0
    find_sharers x1
    add_atomically w, x1, 1
    tst x0, #{clone_vfork}
    b.eq .Ldecided
    mov x16, #4
    b .Ldecided
.Ladvising:
    cmp w2, #{first_harmful_advice}
    b.lo .Ldecided
    b .Lunmapping
.Lmapping_data:
    tst w3, #{fixed}
    b.eq .Ldecided
.Lunmapping:
    unless_probed .Ldecided
    bl .Lbegin_change
    load_arguments
    // What a protection key allows can change with no system call, so this change never ends.
    if_call {pkey_mprotect}, .Ldecided
    // Nor does that of a thread that unmaps its own stack, as musl's do just before they exit.
    sub x2, sp, x0
    cmp w8, #{munmap}
    ccmp x2, x1, #2, eq
    b.lo .Lgive_back_table
    mov x16, #8
    b .Ldecided
.Lmapping:
    ldr x6, .Lis_loader
    cbz x6, .Lmapping_data
    tst w2, #{executable}
    b.eq .Lmapping_data
    tst w3, #{anonymous}
    b.ne .Lmapping_data
    svc #0
    str x0, [sp, #16]
    mov x16, #1
    tbnz x0, #63, .Ldecided
    b .Ltell
.Lexecuting:
    bl .Lask
.Lgive_back_table:
    mrs x0, tpidr_el0
    mov w1, #0
    unless_probed .Lis_known
    bl .Lwho
.Lis_known:
    bl .Lrelease
    b .Ldecided

// Shows the recorder the system call that has just been saved, and does its bidding until it is
// done. Here x12 is the request. It changes x0 to x5 too.
.Lask:
    test_owner
    b.eq .Lasked
    ldr w0, [x10, #{is_confined}]
    cbnz w0, .Lmissed
    offset_from x12, x9, {requests}
    mov w0, #{request_slots}
    mov w1, #{taken}
.Ltry_request:
    add x2, x12, #{state}
    compare_and_swap w, x2, wzr, w1
    b.eq .Lhas_request
    add x12, x12, #{request_size}
    subs w0, w0, #1
    b.ne .Ltry_request
.Lmissed:
    ldr x8, [sp, #8]
    .irp number, {mmap}, {execve}, {execveat}
    if_call \number, .Lmissed_code
    .endr
.Lasked:
    ret
.Lmissed_code:
    add x0, x9, #{missed_requests}
    add_atomically x, x0, 1
    ret
.Lhas_request:
    str x12, [sp]
    mov x0, sp
    str x0, [x12, #{frame}]
    mov x8, #{gettid}
    svc #0
    str w0, [x12, #{tid}]
.Lring:
    add x0, x12, #{state}
    mov w1, #{waiting}
    stlr w1, [x0]
    add x0, x9, #{doorbell}
    add_atomically w, x0, 1
    mov x8, #{futex}
    mov x1, #{wake}
    mov x2, #0x7fffffff
    svc #0
.Lwait:
    mov x8, #{futex}
    add x0, x12, #{state}
    mov x1, #{wait}
    mov x2, #{waiting}
    adr x3, .Lpatience
    svc #0
    add x1, x12, #{state}
    ldar w0, [x1]
    cmp w0, #{call_state}
    b.eq .Lmake_call
    cmp w0, #{done}
    b.eq .Lanswered
    test_owner
    b.ne .Lwait
.Lanswered:
    stlr wzr, [x1]
    // The recorder may have written code that this processor is about to run.
    isb
    ret
.Lmake_call:
    ldr x8, [x12, #{call}]
    ldp x0, x1, [x12, #{call} + 8]
    ldp x2, x3, [x12, #{call} + 24]
    ldp x4, x5, [x12, #{call} + 40]
    svc #0
    str x0, [x12, #{call}]
    b .Lring
