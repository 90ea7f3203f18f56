// Spends its time on the other side of Go's switches of stack: in C, and in the garbage collector.
// With an argument it does less, for a slow machine.
package main

// #include "burn.h"
// KEEP void heavy(void) { BURN(0.3); }
import "C"

import (
	"os"
	"runtime"
	"time"
)

type node struct{ next *node }

var shrink = 1

//go:noinline
func middle() { C.heavy() }

//go:noinline
func clock() {
	for i := 0; i < 2000000/shrink; i++ {
		time.Now()
	}
}

func main() {
	if len(os.Args) > 1 {
		shrink = 10
	}
	middle()
	clock()
	var list *node
	for i := 0; i < 1000000/shrink; i++ {
		list = &node{list}
	}
	for i := 0; i < 10/shrink; i++ {
		runtime.GC()
	}
	runtime.KeepAlive(list)
}
