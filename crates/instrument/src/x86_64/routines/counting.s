// Takes a return address, a jump's target and a counter, pushed in that order. Changes the flags.
.Lcount:
    push rax
    push rcx
    push rdx
    push rsi
    mov rdx, [rsp + 40]
    cmp qword ptr [rsp + 56], 0
    je .Lsearch
    imul rdx, [rip + .Lcounter_salt]
    add rdx, [rsp + 56]
    mov rax, [rsp + 48]
    imul rax, [rip + .Ltarget_salt]
    add rdx, rax
.Lsearch:
    movzx ecx, dx
    mov esi, 8
.Lprobe:
    shl ecx, 4
    mov rax, gs:[rcx]
    cmp rax, rdx
    jne .Lanother_key
.Lfound:
    inc qword ptr gs:[rcx + 8]
.Lcounted:
    pop rsi
    pop rdx
    pop rcx
    pop rax
    ret 24
.Lanother_key:
    test rax, rax
    jz .Lvacant
    shr ecx, 4
    add ecx, 4099
    movzx ecx, cx
    dec esi
    jnz .Lprobe
    jmp .Lshared
.Lvacant:
    mov rsi, gs:[-8]
    cmp rsi, {no_table_left}
    je .Lshared
    jb .Lneeds_table
    add rsi, rcx
    call .Llog
    jae .Lshared
    xor eax, eax
    cmpxchg gs:[rcx], rdx
    je .Lfound
    jmp .Lsearch
.Lneeds_table:
    call .Ltake_table
    jmp .Lsearch
//
// A table may have been another process's, so its keys must hold for this one's layout. Changes
// rax, rcx and rsi.
.Ltake_table:
    push rdx
    mov rsi, [rip + .Larena]
    xor ecx, ecx
.Ltry_table:
    mov eax, [rsi + {table_layouts} + 4 * rcx]
    mov rdx, [rip + .Lprivate]
    cmp eax, [rdx + {layout}]
    je .Lclaim_table
    cmp eax, {table_blank}
    je .Lclaim_table
    test eax, eax
    jnz .Lnext_table
.Lclaim_table:
    mov edx, {table_in_use}
    lock cmpxchg [rsi + {table_layouts} + 4 * rcx], edx
    jne .Lnext_table
    imul rcx, [rsi + {table_stride}]
    add rcx, [rsi + {first_table}]
    add rsi, rcx
    mov [rsi - 8], rcx
    jmp .Ltable_chosen
.Lnext_table:
    inc ecx
    cmp rcx, [rsi + {table_count}]
    jb .Ltry_table
    mov rsi, [rip + .Lprivate]
    add rsi, {exhausted_table}
.Ltable_chosen:
    pop rdx
    jmp .Lset_gs
//
// The table that all threads and forks share is as exact, but slower.
.Lshared:
    mov rax, [rip + .Lprivate]
    mov eax, [rax + {layout}]
    imul rax, [rip + .Llayout_salt]
    add rdx, rax
    mov rcx, rdx
    imul rcx, [rip + .Lcounter_salt]
    shr rcx, 64 - {shared_bits}
    lea esi, [rcx + 256]
.Lprobe_shared:
    push rsi
    mov esi, ecx
    and esi, (1 << {shared_bits}) - 1
    shl esi, 4
    add rsi, {shared_table}
    mov rax, [rip + .Larena]
    cmp qword ptr [rax + rsi], 0
    jne .Lcompare_shared
    // The log routine expects the stack as it is without the limit.
    add rsp, 8
    call .Llog
    jae .Llost
    add rsi, [rip + .Larena]
    xor eax, eax
    lock cmpxchg [rsi], rdx
    lea esi, [rcx + 256]
    jmp .Lprobe_shared
.Lcompare_shared:
    add rax, rsi
    pop rsi
    cmp [rax], rdx
    jne .Lnext_shared
    lock inc qword ptr [rax + 8]
    jmp .Lcounted
.Lnext_shared:
    inc ecx
    cmp ecx, esi
    jne .Lprobe_shared
.Llost:
    mov rax, [rip + .Larena]
    lock inc qword ptr [rax + {lost_calls}]
    jmp .Lcounted
//
// Logs the key in rdx for the entry at offset rsi. Changes rax, and sets the carry if it could.
.Llog:
    push rcx
    mov rcx, [rip + .Larena]
    mov eax, 1
    lock xadd [rcx + {log_length}], rax
    cmp rax, [rcx + {log_capacity}]
    jae .Llogged
    imul rax, rax, {record_size}
    lea rcx, [rcx + rax + {log}]
    mov [rcx + {record_entry}], rsi
    mov eax, [rsp + 56]
    mov [rcx + {record_counter}], eax
    mov rax, [rip + .Lprivate]
    mov eax, [rax + {layout}]
    mov [rcx + {record_layout}], eax
    mov rax, [rsp + 64]
    mov [rcx + {record_target}], rax
    mov rax, [rsp + 72]
    mov [rcx + {record_return}], rax
    mov [rcx + {record_key}], rdx
    stc
.Llogged:
    pop rcx
    ret
