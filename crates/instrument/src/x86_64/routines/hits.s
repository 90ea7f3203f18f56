// Records a hit. It takes the frame in rax, and on the stack the offset of a `Program` and then its
// words. It changes rax and the flags. Throughout, r8 is the thread's table, r9 the program and r10
// the record.
.Lhit:
    .irp register, rcx, rdx, rsi, rdi, r8, r9, r10
    push \register
    .endr
    mov rdi, rax
    lea r9, [rip + .Lstart - {start}]
    add r9, [rsp + 64]
.Lfind_ring:
    mov r8, [rip + .Larena]
    test dword ptr [r8 + {owner}], {tid_mask}
    jz .Lhit_done
    mov rax, gs:[-8]
    cmp rax, {no_table_left}
    jbe .Lno_ring
    add r8, rax
    cmp qword ptr [r8 + {task}], 0
    je .Lidentify
    test byte ptr [r9 + {program_flags}], {once}
    jnz .Lunless_told
.Lreserve:
    mov rax, [r8 + {head}]
    movzx ecx, word ptr [r9 + {program_most_words}]
    lea rdx, [rax + 8 * rcx]
    cmp rdx, [r8 + {limit}]
    ja .Lat_limit
    cmpxchg [r8 + {head}], rdx
    jne .Lreserve
    mov rsi, rax
    and eax, {ring_size} - 1
    lea r10, [r8 + rax - {ring_distance}]
    // The recorder has read these lines, so they must be taken back from its cache.
    prefetchw [r10 + 512]
    prefetchw [r10 + 576]
    mov [r10 + {hit_size}], ecx
    movzx ecx, byte ptr [r9 + {program_words}]
    jrcxz .Lhas_words
.Lnext_word:
    mov rax, [rsp + 8 * rcx + 64]
    mov [r10 + 8 * rcx + {hit_header} - 8], rax
    dec ecx
    jnz .Lnext_word
.Lhas_words:
    mov [r10 + {hit_frame}], rdi
    test rdi, rdi
    jz .Lhas_caller
    mov rax, [rdi - 8]
    mov [r10 + {hit_return_address}], rax
    mov rax, rbx
    .irp register, rbp, r12, r13, r14, r15
    rol rax, 11
    xor rax, \register
    .endr
    imul rax, [rip + .Lcounter_salt]
    shr rax, 32
    mov [r10 + {hit_caller_registers}], eax
    lea ecx, [rdi - 8]
    and ecx, 4095
    cmp ecx, 4096 - 88
    ja .Lnear_end_of_page
    mov rax, [rdi]
    .irp offset, 8, 16, 24, 32, 40, 48, 56, 64, 72
    rol rax, 7
    xor rax, [rdi + \offset]
    .endr
.Lhas_caller_words:
    imul rax, [rip + .Lcounter_salt]
    shr rax, 32
    mov [r10 + {hit_caller_words}], eax
.Lhas_caller:
    cmp word ptr [r9 + {program_steps}], 0
    jne .Lread_blocks
.Lhas_blocks:
    mov rax, [rip + .Lprivate]
    mov eax, [rax + {layout}]
    mov [r10 + {hit_layout}], eax
    mov rax, [r8 + {task}]
    mov [r10 + {hit_task}], rax
    mov rax, [r8 + {stalled}]
    mov [r10 + {hit_stalled}], rax
    movzx eax, byte ptr [r8 + {gaps}]
    mov [r10 + {hit_gaps}], al
    mov eax, [r9 + {program_hook}]
    mov [r10 + {hit_hook}], eax
    shr rsi, 3
    not esi
    movzx ecx, byte ptr [r9 + {program_flags}]
    or cl, [r10 + {hit_is_waiting}]
    rdtsc
    mov [r10 + {hit_ticks}], eax
    mov [r10 + {hit_ticks} + 4], edx
    jnz .Lmay_wait
.Lcommit:
    mov [r10], esi
.Lhit_done:
    .irp register, r10, r9, r8, rdi, rsi, rdx, rcx
    pop \register
    .endr
    ret

// The next page may be no stack.
.Lnear_end_of_page:
    xor eax, eax
    mov rdx, rdi
.Lnext_caller_word:
    add ecx, 8
    cmp ecx, 4088
    ja .Lhas_caller_words
    rol rax, 7
    xor rax, [rdx]
    add rdx, 8
    jmp .Lnext_caller_word

.Lno_ring:
    je .Lcount_as_dropped
    call .Ltake_table
    jmp .Lfind_ring

.Lidentify:
    push rdi
    push r11
    mov eax, {gettid}
    syscall
    mov [r8 + {inner_tid}], eax
    mov edx, eax
    mov eax, {getpid}
    syscall
    shl rdx, 32
    or rdx, rax
    mov rsi, [rip + .Lprivate]
    // A forked child may lack pages that its parent had.
    xchg [rsi + {inner_pid}], eax
    cmp eax, edx
    je .Lhas_version
    call .Lnew_version
.Lhas_version:
    cmp dword ptr [rsi + {has_own_pids}], 0
    je .Lhas_ids
    lea rdi, [r8 + {task}]
    mov eax, {gettid}
    call .Lask
.Lhas_ids:
    xor eax, eax
    cmpxchg [r8 + {task}], rdx
    pop r11
    pop rdi
    jmp .Lfind_ring

.Lunless_told:
    call .Lkey_of_return
    cmp rax, [r8 + 8 * rcx + {told_returns}]
    jne .Lreserve
    jmp .Lhit_done

// Gives the key in rax and its place in rcx.
.Lkey_of_return:
    mov rax, [rip + .Lprivate]
    mov eax, [rax + {layout}]
    imul rax, [rip + .Llayout_salt]
    mov rcx, [rdi - 8]
    add rax, rcx
    imul rcx, [rip + .Lcounter_salt]
    shr rcx, 56
    ret

// The record would end at rdx. The tail is read only at each quarter of the ring.
.Lat_limit:
    mov rax, [r8 + {tail}]
    lea rcx, [rax + {ring_size}]
    cmp rdx, rcx
    ja .Lfull
    lea rsi, [rdx + {ring_size} / 4]
    cmp rsi, rcx
    cmova rsi, rcx
    mov [r8 + {limit}], rsi
    xor ecx, ecx
    xchg cl, [r8 + {is_dropping}]
    add [r8 + {gaps}], cl
    sub rdx, rax
    cmp rdx, {ring_size} / 4
    jb .Lreserve
    call .Lnow
    mov rsi, rax
    call .Lring_for_hits
    call .Lnow
    sub rax, rsi
    add [r8 + {stalled}], rax
    jmp .Lreserve
.Lfull:
    mov edx, eax
    lea rsi, [r8 + {tail}]
    call .Lawait
    test eax, eax
    jz .Lreserve
    // If probing has ended meanwhile, this hit came too late, and is no loss.
    mov rcx, [rip + .Larena]
    test dword ptr [rcx + {owner}], {tid_mask}
    jz .Lhit_done
    mov byte ptr [r8 + {is_dropping}], 1
    mov qword ptr [r8 + {limit}], 0
.Lcount_as_dropped:
    mov rcx, [rip + .Larena]
    mov eax, [r9 + {program_hook}]
    lock inc qword ptr [rcx + 8 * rax + {dropped}]
    mov byte ptr [rcx + {has_dropped}], 1
    jmp .Lhit_done

// cl holds the program's flags, and esi the record's tag.
.Lmay_wait:
    mov rdx, rdi
    and edx, ({start_count} - 1) * 16
    mov rax, [r10 + {hit_ticks}]
    test cl, {notes_start}
    jz .Lhas_noted_start
    mov [r8 + rdx + {starts}], rdi
    mov [r8 + rdx + {starts} + 8], rax
.Lhas_noted_start:
    test cl, {waits}
    jnz .Lwait_for_recorder
    test cl, {waits_if_slow}
    jz .Lcommit
    cmp rdi, [r8 + rdx + {starts}]
    jne .Lwait_for_recorder
    sub rax, [r8 + rdx + {starts} + 8]
    mov rdx, [rip + .Larena]
    cmp rax, [rdx + {slow_ticks}]
    jb .Lcommit
.Lwait_for_recorder:
    mov byte ptr [r10 + {hit_is_waiting}], 1
    mov [r10], esi
    mov edx, esi
    mov rsi, r10
    call .Lawait
    xor ecx, ecx
    xchg cl, [r10 + {hit_is_waiting}]
    test byte ptr [r9 + {program_flags}], {once}
    jz .Lhit_done
    call .Lkey_of_return
    mov [r8 + 8 * rcx + {told_returns}], rax
    jmp .Lhit_done

// Waits until the 32 bits at rsi differ from edx. Changes rcx and rdx. Sets eax if it gave up, as it
// does at once if the recorder has not moved since the last time.
.Lawait:
    .irp register, rsi, rdi, r10, r11, rbx, rbp
    push \register
    .endr
    mov rdi, rsi
    mov ebx, edx
    call .Lnow
    mov rbp, rax
    mov rax, [r8 + {progress}]
    inc rax
    cmp rax, [r8 + {stuck_at}]
    je .Lgive_up
    call .Lring_for_hits
.Lawait_more:
    mov eax, {futex}
    mov esi, {wait}
    mov edx, ebx
    lea r10, [rip + .Lmoment]
    syscall
    xor esi, esi
    cmp [rdi], ebx
    jne .Lawaited
    call .Lnow
    sub rax, rbp
    mov rcx, [rip + .Larena]
    cmp rax, [rcx + {patience_ticks}]
    ja .Lgive_up
    test dword ptr [rcx + {owner}], {tid_mask}
    jnz .Lawait_more
.Lgive_up:
    mov rax, [r8 + {progress}]
    inc rax
    mov [r8 + {stuck_at}], rax
    mov esi, 1
.Lawaited:
    call .Lnow
    sub rax, rbp
    add [r8 + {stalled}], rax
    mov eax, esi
    .irp register, rbp, rbx, r11, r10, rdi, rsi
    pop \register
    .endr
    ret

// Changes rax, rcx and rdx.
.Lring_for_hits:
    .irp register, rsi, rdi, r11
    push \register
    .endr
    mov rdi, [rip + .Larena]
    add rdi, {doorbell}
    lock inc dword ptr [rdi]
    mov eax, {futex}
    mov esi, {wake}
    mov edx, 0x7fffffff
    syscall
    .irp register, r11, rdi, rsi
    pop \register
    .endr
    ret

// Gives the ticks in rax. Changes rdx.
.Lnow:
    rdtsc
    shl rdx, 32
    or rax, rdx
    ret

// Here rbx is the `Step`, and rdi its block.
.Lread_blocks:
    .irp register, rbx, rbp, r11, rdi, rsi
    push \register
    .endr
    lea rbx, [r9 + {program_size}]
    movzx ebp, word ptr [r9 + {program_steps}]
    movzx eax, byte ptr [r9 + {program_words}]
    lea rdi, [r10 + 8 * rax + {hit_header}]
.Lnext_block:
    movzx eax, word ptr [rbx + {step_base_at}]
    mov rsi, [r10 + rax]
    add rsi, [rbx + {step_offset}]
    mov [rdi], rsi
    movzx ecx, word ptr [rbx + {step_most_bytes}]
    movzx eax, word ptr [rbx + {step_length_at}]
    test eax, eax
    jz .Lhas_length
    cmp [r10 + rax], rcx
    cmovb ecx, [r10 + rax]
.Lhas_length:
    call .Lcopy
    mov [rdi + 8], rax
    cmp byte ptr [rbx + {step_is_fixed}], 0
    je .Lhas_room_of_block
    movzx eax, word ptr [rbx + {step_most_bytes}]
.Lhas_room_of_block:
    add eax, 16 + 7
    and eax, -8
    add rdi, rax
    add rbx, {step_size}
    dec ebp
    jnz .Lnext_block
    // What the strings have not filled is given back, unless a signal handler has reserved more.
    pop rsi
    sub rdi, r10
    movzx eax, word ptr [r10 + {hit_size}]
    lea rax, [rsi + 8 * rax]
    lea rdx, [rsi + rdi]
    cmpxchg [r8 + {head}], rdx
    jne .Lhas_size
    shr edi, 3
    mov [r10 + {hit_size}], di
.Lhas_size:
    .irp register, rdi, r11, rbp, rbx
    pop \register
    .endr
    jmp .Lhas_blocks
