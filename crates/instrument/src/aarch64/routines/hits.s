// Records a hit. It takes the offset of a `Program` in x16, and on the stack the frame, the return
// address and the program's words. Throughout, x12 is the program, x13 the record, x14 the frame,
// x15 the record's position and x17 the return address.
.Lhit:
    save
    adr x12, .Lstart
    sub x12, x12, #{start}
    add x12, x12, x16
    ldp x14, x30, [sp, #.Lsaved]
    strip_link
    mov x17, x30
.Lfind_ring:
    test_owner
    b.eq .Lhit_done
    bl .Lwho
    bl .Lown_table
    cbz x11, .Lcount_as_dropped
    ldr x0, [x11, #{task}]
    cbz x0, .Lidentify
    ldrb w0, [x12, #{program_flags}]
    tst w0, #{once}
    b.ne .Lunless_told
.Lreserve:
    ldr x15, [x11, #{head}]
    ldrh w1, [x12, #{program_most_words}]
    add x2, x15, x1, lsl #3
    ldr x3, [x11, #{limit}]
    cmp x2, x3
    b.hi .Lat_limit
    add x3, x11, #{head}
    compare_and_swap x, x3, x15, x2
    b.ne .Lreserve
    and x0, x15, #{ring_size} - 1
    add x13, x11, x0
    sub x13, x13, #{ring_distance}
    // The recorder has read these lines, so they must be taken back from its cache.
    prfm pstl1keep, [x13, #512]
    prfm pstl1keep, [x13, #576]
    str w1, [x13, #{hit_size}]
    ldrb w0, [x12, #{program_words}]
    add x1, sp, #.Lsaved + 16
    add x2, x13, #{hit_header}
    cbz w0, .Lhas_words
.Lnext_word:
    ldr x3, [x1], #8
    str x3, [x2], #8
    subs w0, w0, #1
    b.ne .Lnext_word
.Lhas_words:
    str x14, [x13, #{hit_frame}]
    cbz x14, .Lhas_caller
    str x17, [x13, #{hit_return_address}]
    ldr x3, .Lcounter_salt
    mov x0, x19
    .irp register, x20, x21, x22, x23, x24, x25, x26, x27, x28, x29
    eor x0, \register, x0, ror #53
    .endr
    mul x0, x0, x3
    lsr x0, x0, #32
    str w0, [x13, #{hit_caller_registers}]
    mov x0, #0
    mov x1, x14
    add x2, x14, #80
.Lnext_caller_word:
    // The next page may be no stack.
    tst x1, #4088
    b.eq .Lhas_caller_words
    ldr x4, [x1], #8
    eor x0, x4, x0, ror #57
    cmp x1, x2
    b.lo .Lnext_caller_word
.Lhas_caller_words:
    mul x0, x0, x3
    lsr x0, x0, #32
    str w0, [x13, #{hit_caller_words}]
.Lhas_caller:
    ldrh w0, [x12, #{program_steps}]
    cbnz w0, .Lread_blocks
.Lhas_blocks:
    ldr w0, [x10, #{layout}]
    str w0, [x13, #{hit_layout}]
    ldr x0, [x11, #{task}]
    str x0, [x13, #{hit_task}]
    ldr x0, [x11, #{stalled}]
    str x0, [x13, #{hit_stalled}]
    ldrb w0, [x11, #{gaps}]
    strb w0, [x13, #{hit_gaps}]
    ldr w0, [x12, #{program_hook}]
    str w0, [x13, #{hit_hook}]
    // From here on w15 is the record's tag.
    mvn x15, x15, lsr #3
    now x0
    str x0, [x13, #{hit_ticks}]
    ldrb w1, [x12, #{program_flags}]
    ldrb w2, [x13, #{hit_is_waiting}]
    orr w1, w1, w2
    cbnz w1, .Lmay_wait
.Lcommit:
    stlr w15, [x13]
.Lhit_done:
    restore
    ret

.Lidentify:
    mov x8, #{gettid}
    bl .Lsyscall
    str w0, [x11, #{inner_tid}]
    lsl x15, x0, #32
    mov x8, #{getpid}
    bl .Lsyscall
    orr x15, x15, x0
    // A forked child may lack pages that its parent had.
    ldr w1, [x10, #{inner_pid}]
    cmp w0, w1
    b.eq .Lhas_version
    bl .Lnew_version
    str w15, [x10, #{inner_pid}]
.Lhas_version:
    ldr w0, [x10, #{has_own_pids}]
    cbz w0, .Lhas_ids
    bl .Lpush_vectors
    add x0, x11, #{task}
    mov x8, #{gettid}
    save
    bl .Lask
    restore
    bl .Lpop_vectors
.Lhas_ids:
    add x0, x11, #{task}
    compare_and_swap x, x0, xzr, x15
    b .Lfind_ring

.Lunless_told:
    bl .Lkey_of_return
    ldr x1, [x1]
    cmp x0, x1
    b.ne .Lreserve
    b .Lhit_done

// Gives the key in x0 and its place in x1.
.Lkey_of_return:
    ldr w0, [x10, #{layout}]
    ldr x6, .Llayout_salt
    madd x0, x0, x6, x17
    ldr x6, .Lcounter_salt
    mul x6, x17, x6
    lsr x6, x6, #56
    offset_from x1, x11, {told_returns}
    add x1, x1, x6, lsl #3
    ret

.macro add_stall since
    now x6
    sub x6, x6, \since
    ldr x7, [x11, #{stalled}]
    add x7, x7, x6
    str x7, [x11, #{stalled}]
.endm

// The record would end at x2. The tail is read only at each quarter of the ring.
.Lat_limit:
    add x0, x11, #{tail}
    ldar x1, [x0]
    add x3, x1, #{ring_size}
    cmp x2, x3
    b.hi .Lfull
    add x4, x2, #{ring_size} / 4
    cmp x4, x3
    csel x4, x3, x4, hi
    str x4, [x11, #{limit}]
    ldrb w3, [x11, #{is_dropping}]
    strb wzr, [x11, #{is_dropping}]
    ldrb w4, [x11, #{gaps}]
    add w4, w4, w3
    strb w4, [x11, #{gaps}]
    sub x2, x2, x1
    cmp x2, #{ring_size} / 4
    b.lo .Lreserve
    now x15
    bl .Lring_for_hits
    add_stall x15
    b .Lreserve
.Lfull:
    bl .Lawait
    cbz w0, .Lreserve
    // If probing has ended meanwhile, this hit came too late, and is no loss.
    test_owner
    b.eq .Lhit_done
    mov w0, #1
    strb w0, [x11, #{is_dropping}]
    str xzr, [x11, #{limit}]
.Lcount_as_dropped:
    offset_from x0, x9, {dropped}
    ldr w1, [x12, #{program_hook}]
    add x0, x0, x1, lsl #3
    add_atomically x, x0, 1
    add x0, x9, #{has_dropped}
    mov w1, #1
    stlrb w1, [x0]
    b .Lhit_done

// x0 holds the ticks, and w1 the program's flags.
.Lmay_wait:
    and x2, x14, #({start_count} - 1) * 16
    offset_from x3, x11, {starts}
    add x2, x2, x3
    tst w1, #{notes_start}
    b.eq .Lhas_noted_start
    stp x14, x0, [x2]
.Lhas_noted_start:
    tst w1, #{waits}
    b.ne .Lwait_for_recorder
    tst w1, #{waits_if_slow}
    b.eq .Lcommit
    ldp x3, x4, [x2]
    cmp x3, x14
    b.ne .Lwait_for_recorder
    sub x0, x0, x4
    ldr x3, [x9, #{slow_ticks}]
    cmp x0, x3
    b.lo .Lcommit
.Lwait_for_recorder:
    mov w0, #1
    strb w0, [x13, #{hit_is_waiting}]
    stlr w15, [x13]
    mov x0, x13
    mov w1, w15
    bl .Lawait
    strb wzr, [x13, #{hit_is_waiting}]
    // The recorder must see that before any memory that the thread goes on to change.
    dmb ish
    ldrb w0, [x12, #{program_flags}]
    tst w0, #{once}
    b.eq .Lhit_done
    bl .Lkey_of_return
    str x0, [x1]
    b .Lhit_done

// Waits until the 32 bits at x0 differ from w1. Changes x0 to x3. Sets w0 if it gave up, as it does
// at once if the recorder has not moved since the last time.
.Lawait:
    stp x12, x13, [sp, #-32]!
    stp x14, x30, [sp, #16]
    mov x12, x0
    mov w13, w1
    now x14
    ldr x0, [x11, #{progress}]
    add x0, x0, #1
    ldr x1, [x11, #{stuck_at}]
    cmp x0, x1
    b.eq .Lgive_up
    bl .Lring_for_hits
.Lawait_more:
    mov x8, #{futex}
    mov x0, x12
    mov x1, #{wait}
    mov w2, w13
    adr x3, .Lmoment
    bl .Lsyscall
    mov w0, #0
    ldar w1, [x12]
    cmp w1, w13
    b.ne .Lawaited
    now x0
    sub x0, x0, x14
    ldr x1, [x9, #{patience_ticks}]
    cmp x0, x1
    b.hi .Lgive_up
    test_owner
    b.ne .Lawait_more
.Lgive_up:
    ldr x0, [x11, #{progress}]
    add x0, x0, #1
    str x0, [x11, #{stuck_at}]
    mov w0, #1
.Lawaited:
    add_stall x14
    ldp x14, x30, [sp, #16]
    ldp x12, x13, [sp], #32
    ret

// Changes x0 to x2.
.Lring_for_hits:
    add x0, x9, #{doorbell}
    add_atomically w, x0, 1
    mov x8, #{futex}
    mov x1, #{wake}
    mov x2, #0x7fffffff
    b .Lsyscall

// Here x12 is the `Step`, x14 its block, and w15 the number of steps that are left.
.Lread_blocks:
    stp x12, x14, [sp, #-32]!
    stp x15, x17, [sp, #16]
    mov w15, w0
    ldrb w0, [x12, #{program_words}]
    add x14, x13, #{hit_header}
    add x14, x14, x0, lsl #3
    add x12, x12, #{program_size}
.Lnext_block:
    ldrh w0, [x12, #{step_base_at}]
    ldr x16, [x13, x0]
    ldr x0, [x12, #{step_offset}]
    add x16, x16, x0
    str x16, [x14]
    ldrh w17, [x12, #{step_most_bytes}]
    ldrh w0, [x12, #{step_length_at}]
    cbz w0, .Lcopy
    ldr x0, [x13, x0]
    cmp x0, x17
    csel x17, x0, x17, lo
    b .Lcopy
.Lcopied:
    str x0, [x14, #8]
    ldrb w1, [x12, #{step_is_fixed}]
    cbz w1, .Lhas_room_of_block
    ldrh w0, [x12, #{step_most_bytes}]
.Lhas_room_of_block:
    add x0, x0, #16 + 7
    and x0, x0, #-8
    add x14, x14, x0
    add x12, x12, #{step_size}
    subs w15, w15, #1
    b.ne .Lnext_block
    sub x0, x14, x13
    ldp x15, x17, [sp, #16]
    ldp x12, x14, [sp], #32
    // What the strings have not filled is given back, unless a signal handler has reserved more.
    ldrh w1, [x13, #{hit_size}]
    add x1, x15, x1, lsl #3
    add x2, x15, x0
    add x3, x11, #{head}
    compare_and_swap x, x3, x1, x2
    b.ne .Lhas_blocks
    lsr x0, x0, #3
    strh w0, [x13, #{hit_size}]
    b .Lhas_blocks
