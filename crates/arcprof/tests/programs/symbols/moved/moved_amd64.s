// Each spins with its stack pointer moved, so that its frame size leads to an address in decoy.
#include "textflag.h"

#define SPIN \
	MOVQ SP, BX; \
	LEAQ -64(BX), AX; \
	MOVQ AX, SP; \
	LEAQ ·decoy+1(SB), AX; \
	MOVQ AX, -64(BX); \
	MOVQ AX, -48(BX); \
	DECQ CX; \
	JNZ -1(PC); \
	MOVQ BX, SP

TEXT ·framed(SB), NOSPLIT, $8-8
	MOVQ rounds+0(FP), CX
	SPIN
	RET

TEXT ·frameless(SB), NOSPLIT|NOFRAME, $0-8
	MOVQ rounds+0(FP), CX
	SPIN
	RET

TEXT ·decoy(SB), NOSPLIT, $0-0
	RET
