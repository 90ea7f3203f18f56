// Functions whose first bytes, or whose ways in, are hard for a patcher. shapes.c calls them.
	.intel_syntax noprefix
#define FUNCTION(name) .globl name; .type name, @function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
#define FRAME(bytes) .cfi_adjust_cfa_offset bytes
// Code that leaves no padding within the reach of a short jump.
#define WALL(name) FUNCTION(name); .rept 50; add rax, rdi; .endr; ret; END(name)

	.text
	.p2align 4
FUNCTION(one_byte)
	ret
END(one_byte)
	.p2align 4
FUNCTION(increment)
	lea rax, [rdi + 1]
	ret
END(increment)
	.p2align 4
FUNCTION(reads_global)
	mov rax, [rip + seven]
	ret
END(reads_global)

// These count rdi down to 0.
WALL(wall_1)
FUNCTION(loops_to_entry)
	dec rdi
	.rept 12; add rax, 0; .endr
	test rdi, rdi
	jnz loops_to_entry
	mov rax, rdi
	ret
END(loops_to_entry)
FUNCTION(loops_to_second_byte)
	push rbx; FRAME(8)
1:	dec rdi
	.rept 12; add rax, 0; .endr
	test rdi, rdi
	jnz 1b
	mov rax, rdi
	pop rbx; FRAME(-8)
	ret
END(loops_to_second_byte)
FUNCTION(loops_within_the_patch)
1:	dec edi
	jnz 1b
	mov eax, edi
	ret
END(loops_within_the_patch)
FUNCTION(loops_through_a_table)
.Lagain:
	lea rdx, [rip + .Ltable]
	xor ecx, ecx
	dec rdi
	setz cl
	movsxd rax, dword ptr [rdx + 4 * rcx]
	add rax, rdx
	jmp rax
.Ldone:	mov rax, rdi
	ret
END(loops_through_a_table)

FUNCTION(calls_at_once)
	push rax; FRAME(8)
	call return_address
.globl after_the_call
after_the_call:
	pop rcx; FRAME(-8)
	ret
END(calls_at_once)
FUNCTION(calls_its_argument)
	sub rsp, 8; FRAME(8)
	call rsi
	add rsp, 8; FRAME(-8)
	ret
END(calls_its_argument)
FUNCTION(return_address)
	mov rax, [rsp]
	ret
END(return_address)

FUNCTION(jumps_short)
	add rdi, 1
	add rdi, 1
	jmp short_target
END(jumps_short)
FUNCTION(short_target)
	add rdi, 0
	jmp increment
END(short_target)
FUNCTION(jumps_if_odd)
	mov rax, rdi
	test edi, 1
	jnz increment
	ret
END(jumps_if_odd)
FUNCTION(jumps_to_its_argument)
	add rdi, 0
	add rdi, 0
	jmp rsi
END(jumps_to_its_argument)
FUNCTION(jumps_to_a_caller)
	add rdi, 0
	jmp calls_its_argument
END(jumps_to_a_caller)

// A compiler that knows its callee may keep values in any register.
FUNCTION(keeps_registers)
	push rax; FRAME(8)
	mov r10, 100
	mov r11, 20
	call increment
	add rax, r10
	add rax, r11
	stc
	call adds_the_carry
	pop rcx; FRAME(-8)
	ret
END(keeps_registers)
FUNCTION(adds_the_carry)
	adc rax, 0
	ret
END(adds_the_carry)

WALL(wall_2)
FUNCTION(has_no_room)
	ret
END(has_no_room)
FUNCTION(has_one_byte_only)
	ret
END(has_one_byte_only)
WALL(wall_3)
FUNCTION(has_no_padding)
	mov eax, edi
	ret
END(has_no_padding)
WALL(wall_4)

	.section .rodata
	.p2align 3
seven:	.quad 7
.Ltable:
	.long .Lagain - .Ltable, .Ldone - .Ltable
	.section .note.GNU-stack, "", @progbits
