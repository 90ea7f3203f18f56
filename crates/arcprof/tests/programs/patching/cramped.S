// Code in which a patch in the wrong place changes the result. The status is 0 if all are right.
	.intel_syntax noprefix
#define FUNCTION(name) .globl name; .type name, @function; name: .cfi_startproc
#define END(name) .cfi_endproc; .size name, . - name
// It is no code, and leaves no padding within the reach of a short jump.
#define WALL .fill 140, 1, 6
#define RETURNS(name, number) FUNCTION(name); mov al, number; ret; END(name)
// A direct call would pass by the patch at the entry.
#define EXPECT(name, number) lea rcx, [rip + name]; call rcx; cmp al, number; jne 1f

	.text
FUNCTION(main)
	EXPECT(first, 1)
	EXPECT(second, 2)
	EXPECT(third, 3)
	EXPECT(jumps_with_prefixes, 4)
	EXPECT(jumps_into_a_jump, 5)
	xor eax, eax
	ret
1:	mov eax, 1
	ret
END(main)

// Three functions need a hop, and the padding holds two.
WALL
FUNCTION(has_padding_inside)
	mov eax, 0
	jmp 1f
	.fill 10, 1, 0x90
1:	ret
END(has_padding_inside)
RETURNS(first, 1)
RETURNS(second, 2)
RETURNS(third, 3)

// The jump is as long as a near one.
WALL
FUNCTION(jumps_with_prefixes)
	mov eax, 0
	jmp 1f
1:	.byte 0x2e, 0x2e, 0x2e, 0xeb, fourth - . - 1
END(jumps_with_prefixes)
FUNCTION(fourth)
	mov eax, 4
	ret
END(fourth)

// The bytes of the tail call's distance are also `add al, 0` and `add [rax], al`.
WALL
FUNCTION(jumps_into_a_jump)
	lea rax, [rsp - 8]
	and al, -16
	jmp 1f + 1
1:	.byte 0xe9, 4, 0, 0, 0
	mov al, 5
	ret
	nop
END(jumps_into_a_jump)
FUNCTION(never_reached)
	mov eax, 0
	ret
END(never_reached)
WALL
	.section .note.GNU-stack, "", @progbits
