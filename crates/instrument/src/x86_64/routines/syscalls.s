// Sets the GS base to rsi. Changes the flags.
.Lset_gs:
    cmp byte ptr [rip + .Luses_extension], 0
    je .Lset_gs_by_syscall
    wrgsbase rsi
    ret
.Lset_gs_by_syscall:
    .irp register, rax, rcx, rdi, r11
    push \register
    .endr
    mov eax, {arch_prctl}
    mov edi, {set_gs}
    syscall
    .irp register, r11, rdi, rcx, rax
    pop \register
    .endr
    ret
//
// A new thread or process must not count in its creator's table.
.Lafter_clone:
    pushfq
    test rax, rax
    jnz .Lin_parent
    call .Lforget_table
    call .Lis_probed
    jz .Lin_parent
    // The first process of a pid namespace has no parent there.
    mov eax, {getppid}
    syscall
    mov rcx, [rip + .Lprivate]
    cmp eax, 1
    adc dword ptr [rcx + {has_own_pids}], 0
    xor eax, eax
.Lin_parent:
    popfq
    ret
// Sets the zero flag unless a recorder is probing. Changes rcx.
.Lis_probed:
    mov rcx, [rip + .Larena]
    test byte ptr [rcx + {is_probed}], 1
    jz .Lis_answered
    test dword ptr [rcx + {owner}], {tid_mask}
.Lis_answered:
    ret
.Lforget_table:
    push rsi
    mov rsi, [rip + .Lprivate]
    add rsi, {initial_table}
    call .Lset_gs
    pop rsi
    ret
//
// Stands before a system call, so rcx and r11 are free. It leaves in rcx 0 if the call is to be
// made as usual, 1 if it has been made, 2 if it needs `after_clone` and 3 if it needs `end_change`.
.Lbefore_syscall:
    pushfq
    mov ecx, 2
    .irp number, {clone}, {clone3}, {fork}, {vfork}
    cmp eax, \number
    je .Ldecided
    .endr
    cmp eax, {mmap}
    je .Lmapping
    .irp number, {munmap}, {mremap}, {mprotect}, {pkey_mprotect}, {brk}
    cmp eax, \number
    je .Lunmapping
    .endr
    cmp eax, {madvise}
    jne .Lno_advice
    cmp edx, {first_harmful_advice}
    jae .Lunmapping
.Lno_advice:
    .irp number, {exit}, {exit_group}
    cmp eax, \number
    je .Lgive_back_table
    .endr
    .irp number, {execve}, {execveat}
    cmp eax, \number
    je .Lexecuting
    .endr
    .irp number, {seccomp}, {mlockall}
    cmp eax, \number
    je .Ltell
    .endr
    mov ecx, {address_space}
    cmp eax, {setrlimit}
    je .Ltell_if_option
    cmp eax, {prlimit}
    jne .Lno_limit
    test rdx, rdx
    jz .Lordinary
    cmp esi, ecx
    je .Ltell
.Lno_limit:
    cmp eax, {prctl}
    jne .Lno_prctl
    cmp edi, {set_tsc}
    je .Ltell
    mov ecx, {set_seccomp}
    jmp .Ltell_if_option
.Lno_prctl:
    mov ecx, {set_gs}
    cmp eax, {arch_prctl}
    jne .Lordinary
.Ltell_if_option:
    cmp edi, ecx
    jne .Lordinary
.Ltell:
    call .Lask
.Lordinary:
    xor ecx, ecx
.Ldecided:
    popfq
    ret
.Lmapping_data:
    test r10b, {fixed}
    jz .Lordinary
.Lunmapping:
    call .Lis_probed
    jz .Lordinary
    call .Lbegin_change
    // What a protection key allows can change with no system call, so this change never ends.
    cmp eax, {pkey_mprotect}
    je .Lordinary
    // Nor does that of a thread that unmaps its own stack, as musl's do just before they exit.
    mov ecx, 3
    cmp eax, {munmap}
    jne .Ldecided
    mov r11, rsp
    sub r11, rdi
    cmp r11, rsi
    jae .Ldecided
    jmp .Lgive_back_table
.Lmapping:
    cmp byte ptr [rip + .Lis_loader], 0
    je .Lmapping_data
    test dl, {executable}
    jz .Lmapping_data
    test r10b, {anonymous}
    jnz .Lmapping_data
    syscall
    test rax, rax
    js .Lmapped
    push rdi
    mov rdi, rax
    mov eax, {mmap}
    call .Lask
    mov rax, rdi
    pop rdi
.Lmapped:
    mov ecx, 1
    jmp .Ldecided
.Lexecuting:
    call .Lask
.Lgive_back_table:
    mov r11, gs:[-8]
    cmp r11, {no_table_left}
    jbe .Lordinary
    call .Lforget_table
    push rax
    push rdx
    mov rcx, [rip + .Larena]
    mov qword ptr [rcx + r11 + {task}], 0
    mov qword ptr [rcx + r11 + {agent_task}], 0
    mov rax, r11
    sub rax, [rcx + {first_table}]
    xor edx, edx
    div qword ptr [rcx + {table_stride}]
    mov r11, [rip + .Lprivate]
    mov edx, {table_blank}
    cmp byte ptr [rcx + {counts_calls}], 0
    cmovne edx, [r11 + {layout}]
    mov [rcx + {table_layouts} + 4 * rax], edx
    pop rdx
    pop rax
    jmp .Lordinary
//
// Shows the recorder the system call in the registers, and does its bidding until it is done.
.Lask:
    .irp register, rbx, rbp, r9, r8, r10, rdx, rsi, rdi, rax
    push \register
    .endr
    mov rbx, [rip + .Larena]
    test dword ptr [rbx + {owner}], {tid_mask}
    jz .Lasked
    mov rcx, [rip + .Lprivate]
    cmp dword ptr [rcx + {is_confined}], 0
    jne .Lmissed
    lea rbp, [rbx + {requests}]
    mov ecx, {request_slots}
    mov edx, {taken}
.Ltry_slot:
    xor eax, eax
    lock cmpxchg [rbp + {state}], edx
    je .Lhas_slot
    add rbp, {request_size}
    loop .Ltry_slot
.Lmissed:
    .irp number, {mmap}, {execve}, {execveat}
    cmp dword ptr [rsp], \number
    je .Lmissed_code
    .endr
    jmp .Lasked
.Lmissed_code:
    lock inc qword ptr [rbx + {missed_requests}]
    jmp .Lasked
.Lhas_slot:
    push rbp
    mov [rbp + {frame}], rsp
    mov eax, {gettid}
    syscall
    mov [rbp + {tid}], eax
.Lring:
    mov dword ptr [rbp + {state}], {waiting}
    lock inc dword ptr [rbx + {doorbell}]
    mov eax, {futex}
    lea rdi, [rbx + {doorbell}]
    mov esi, {wake}
    mov edx, 0x7fffffff
    syscall
.Lwait:
    mov eax, {futex}
    lea rdi, [rbp + {state}]
    mov esi, {wait}
    mov edx, {waiting}
    lea r10, [rip + .Lpatience]
    syscall
    mov eax, [rbp + {state}]
    cmp eax, {done}
    je .Lanswered
    cmp eax, {call_state}
    je .Lmake_call
    test dword ptr [rbx + {owner}], {tid_mask}
    jnz .Lwait
.Lanswered:
    mov dword ptr [rbp + {state}], 0
    pop rbp
.Lasked:
    .irp register, rax, rdi, rsi, rdx, r10, r8, r9, rbp, rbx
    pop \register
    .endr
    ret
.Lmake_call:
    mov rax, [rbp + {call}]
    mov rdi, [rbp + {call} + 8]
    mov rsi, [rbp + {call} + 16]
    mov rdx, [rbp + {call} + 24]
    mov r10, [rbp + {call} + 32]
    mov r8, [rbp + {call} + 40]
    mov r9, [rbp + {call} + 48]
    syscall
    mov [rbp + {call}], rax
    jmp .Lring
