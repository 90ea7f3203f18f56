// Reads memory that may not be there, with no fault. The kernel can, in a microsecond. A page that
// it has read, and that the recorder has then found to be no file's, is read directly for as long as
// the process's mappings keep their version.

// Copies at most ecx bytes from rsi to the block at rdi, as the `Step` at rbx says. Gives their
// number in rax, and changes rcx, rdx and r11.
.Lcopy:
    xor eax, eax
    cmp rsi, 4096
    jb .Lcopied
    test ecx, ecx
    jz .Lcopied
    mov rdx, rsi
    xor rdx, rsp
    cmp rdx, 4096
    jae .Lcopy_if_readable
    call .Lcopy_within_page
    jc .Lcopy_by_kernel
.Lcopied:
    ret
.Lcopy_if_readable:
    mov rdx, rsi
    shr rdx, 47
    jnz .Lcopy_by_kernel
    mov rdx, rsi
    and rdx, -4096
    lock cmpxchg [r8 + {hazard}], rdx
    jne .Lcopy_by_kernel
    mov rax, [rip + .Lprivate]
    mov rax, [rax + {version}]
    xor rax, rdx
    shr rdx, 12
    and edx, {readable_pages} - 1
    cmp rax, [r8 + 8 * rdx + {readable}]
    stc
    jne .Lleave_page
    call .Lcopy_within_page
.Lleave_page:
    mov qword ptr [r8 + {hazard}], 0
    jnc .Lcopied

.Lcopy_by_kernel:
    mov rax, [rip + .Lprivate]
    cmp dword ptr [rax + {may_not_read}], 0
    jne .Lrefused
    .irp register, rbp, r9, r10, rdi, rsi, r8
    push \register
    .endr
    mov rbp, [rax + {version}]
    cmp qword ptr [rax + {changing}], 0
    je .Lis_settled
    mov rbp, -1
.Lis_settled:
    call .Lnow
    push rax
    push rcx
    push rsi
    push rcx
    add rdi, 16
    push rdi
    mov eax, {process_vm_readv}
    mov edi, [r8 + {inner_tid}]
    mov rsi, rsp
    mov edx, 1
    lea r10, [rsp + 16]
    mov r8d, 1
    xor r9d, r9d
    syscall
    mov rcx, rax
    call .Lnow
    sub rax, [rsp + 32]
    add rsp, 40
    mov r11, rbp
    .irp register, r8, rsi, rdi, r10, r9, rbp
    pop \register
    .endr
    add [r8 + {stalled}], rax
    cmp rcx, -{bad_address}
    je .Lnothing_copied
    test rcx, rcx
    jle .Lrefused
    mov rdx, rsi
    shr rdx, 47
    jnz .Lhas_proposed
    cmp r11, -1
    je .Lhas_proposed
    mov rdx, rsi
    and rdx, -4096
    xor r11, rdx
    shr rdx, 12
    and edx, {candidate_count} - 1
    mov [r8 + 8 * rdx + {candidates}], r11
.Lhas_proposed:
    mov eax, ecx
    cmp byte ptr [rbx + {step_is_terminated}], 0
    je .Lcopied
    xor eax, eax
.Lseek_nul:
    inc eax
    cmp byte ptr [rdi + rax + 15], 0
    je .Lcopied
    cmp eax, ecx
    jb .Lseek_nul
    ret
// The recorder reads it instead.
.Lrefused:
    mov byte ptr [r10 + {hit_is_waiting}], {waits}
.Lnothing_copied:
    xor eax, eax
    ret

// The same, but it keeps rcx, and sets the carry if the page ended first.
.Lcopy_within_page:
    xor eax, eax
.Lcopy_more:
    cmp byte ptr [rbx + {step_is_terminated}], 0
    jne .Lcopy_byte
    lea edx, [rax + 8]
    cmp edx, ecx
    ja .Lcopy_byte
    lea edx, [rsi + rax]
    and edx, 4095
    cmp edx, 4088
    ja .Lcopy_byte
    mov r11, [rsi + rax]
    mov [rdi + rax + 16], r11
    add eax, 8
    jmp .Lhas_copied_some
.Lcopy_byte:
    movzx r11d, byte ptr [rsi + rax]
    mov [rdi + rax + 16], r11b
    inc eax
    cmp r11b, [rbx + {step_is_terminated}]
    jb .Lhas_copied_all
.Lhas_copied_some:
    cmp eax, ecx
    jae .Lhas_copied_all
    lea edx, [rsi + rax]
    test edx, 4095
    jnz .Lcopy_more
    stc
    ret
.Lhas_copied_all:
    clc
    ret

// Changes rax and rcx. The version's bits lie where an address of a page has none.
.Lnew_version:
    mov rcx, [rip + .Larena]
    mov eax, 1
    lock xadd [rcx + {versions}], eax
    inc eax
    and eax, (1 << 29) - 1
    ror rax, 17
    mov rcx, [rip + .Lprivate]
    xchg [rcx + {version}], rax
    ret

// Before the system call in the registers, which may take pages away: no thread starts to read
// directly from now on, and those that are reading such a page are waited for. Changes rcx and r11.
.Lbegin_change:
    .irp register, rax, rdx, rbx, rbp
    push \register
    .endr
    mov rcx, [rip + .Lprivate]
    lock inc dword ptr [rcx + {changing}]
    call .Lnew_version
    mov rbx, [rip + .Larena]
    mov r11, [rbx + {first_table}]
    add r11, rbx
    xor ecx, ecx
.Lcheck_thread:
    cmp dword ptr [rbx + 4 * rcx + {table_layouts}], 0
    je .Lchecked
    mov rbp, [r11 + {hazard}]
    test rbp, rbp
    jz .Lnext_thread
    .irp number, {brk}, {mremap}
    cmp dword ptr [rsp + 24], \number
    je .Lawait_reader
    .endr
    mov rax, rbp
    sub rax, rdi
    cmp rax, rsi
    jae .Lnext_thread
.Lawait_reader:
    call .Lnow
    push rax
.Lspin:
    pause
    cmp rbp, [r11 + {hazard}]
    jne .Lreader_has_left
    call .Lnow
    sub rax, [rsp]
    cmp rax, [rbx + {patience_ticks}]
    jb .Lspin
    // It was killed there, or led away by a signal handler.
    mov qword ptr [r11 + {hazard}], 0
.Lreader_has_left:
    pop rax
.Lnext_thread:
    add r11, [rbx + {table_stride}]
    inc ecx
    cmp rcx, [rbx + {table_count}]
    jb .Lcheck_thread
.Lchecked:
    .irp register, rbp, rbx, rdx, rax
    pop \register
    .endr
    ret

// Changes rcx.
.Lend_change:
    pushfq
    push rax
    call .Lnew_version
    lock dec dword ptr [rcx + {changing}]
    pop rax
    popfq
    ret
