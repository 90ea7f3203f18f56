// The functions of shapes.S, with what is hard for a patcher on aarch64. shapes.c calls them.
#ifdef __ARM_FEATURE_BTI_DEFAULT
#define PAD bti c
#else
#define PAD
#endif
#define BARE(name) .globl name; .type name, %function; name: .cfi_startproc
#define FUNCTION(name) BARE(name); PAD
#define END(name) .cfi_endproc; .size name, . - name
#define SIGN paciasp; .cfi_negate_ra_state
#define AUTHENTICATE autiasp; .cfi_negate_ra_state
#define PUSH stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset 29, -16; .cfi_offset 30, -8
#define POP ldp x29, x30, [sp], #16; .cfi_def_cfa_offset 0; .cfi_restore 29; .cfi_restore 30

	.text
FUNCTION(one_byte)
	ret
END(one_byte)
FUNCTION(increment)
	add x0, x0, #1
	ret
END(increment)

// The last literal reads as a conditional branch to `increment`.
FUNCTION(reads_global)
	ldr d0, 1f
	ldr w1, 2f
	fmov x0, d0
	adr x2, increment
	adr x3, 2f
	sbfx x1, x1, #5, #19
	add x3, x3, x1, lsl #2
	cmp x2, x3
	csel x0, x0, xzr, eq
	ret
1:	.quad 7
2:	.long 0x54000000 | ((increment - .) / 4 & 0x7ffff) << 5
END(reads_global)

// These count x0 down to 0.
FUNCTION(loops_to_entry)
	subs x0, x0, #1
	b.ne loops_to_entry
	ret
END(loops_to_entry)
// It signs its return address anew in each round.
BARE(loops_to_second_byte)
	SIGN
	sub x0, x0, #1
	AUTHENTICATE
	cbnz x0, loops_to_second_byte
	ret
END(loops_to_second_byte)
// It starts with an exclusive sequence, and goes back there.
FUNCTION(loops_within_the_patch)
1:	ldxr x1, [sp]
	stxr w2, x1, [sp]
	cbnz w2, 1b
	subs x0, x0, #1
	b.ne 1b
	ret
END(loops_within_the_patch)
BARE(loops_through_a_table)
.Lagain:
	bti jc
	adrp x2, .Ltable
	add x2, x2, :lo12:.Ltable
	subs x0, x0, #1
	cset w1, eq
	ldrb w1, [x2, w1, uxtw]
	adr x2, .Ldone
	add x1, x2, w1, sxtb #2
	br x1
.Ldone:	bti j
	ret
END(loops_through_a_table)

BARE(calls_at_once)
	SIGN; PUSH
	bl return_address
.globl after_the_call
after_the_call:
	POP; AUTHENTICATE
	ret
END(calls_at_once)
BARE(calls_its_argument)
	SIGN; PUSH
	blr x1
	POP; AUTHENTICATE
	ret
END(calls_its_argument)
FUNCTION(return_address)
	mov x0, x30
	ret
END(return_address)

FUNCTION(jumps_short)
	add x0, x0, #2
	b short_target
END(jumps_short)
FUNCTION(short_target)
	b increment
END(short_target)
FUNCTION(jumps_if_odd)
	tbnz x0, #0, increment
	ret
END(jumps_if_odd)
FUNCTION(jumps_to_its_argument)
	mov x16, x1
	br x16
END(jumps_to_its_argument)
FUNCTION(jumps_to_a_caller)
	b calls_its_argument
END(jumps_to_a_caller)

// A compiler that knows its callee may keep values in any register, and Go keeps some below sp.
BARE(keeps_registers)
	SIGN; PUSH
	.irp number, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17
	mov x\number, #7
	.endr
	mov x18, #1
	str x18, [sp, #-32]
	bl increment
	.irp number, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15, 16, 17
	add x0, x0, x\number
	.endr
	ldr x1, [sp, #-32]
	add x0, x0, x1
	cmp x0, x0
	bl adds_the_carry
	POP; AUTHENTICATE
	ret
END(keeps_registers)
FUNCTION(adds_the_carry)
	adc x0, x0, xzr
	ret
END(adds_the_carry)

// A landing pad must stay where it is.
BARE(has_no_room)
	bti c
END(has_no_room)
	ret
FUNCTION(has_one_byte_only)
	adr x0, .
	ret
END(has_one_byte_only)
FUNCTION(has_no_padding)
	adrp x1, .Ltable
	ldrb w1, [x1, :lo12:.Ltable + 1]
	add x0, x0, x1
	ret
END(has_no_padding)

	.section .rodata
.Ltable:
	.byte (.Lagain - .Ldone) / 4, 0
	.section .note.GNU-stack, "", %progbits
