// Spends its time on the other side of Go's switches of stack: in C, and in the garbage collector.
package main

// #include "burn.h"
// KEEP void heavy(void) { BURN(0.3); }
import "C"

import (
	"runtime"
	"time"
)

type node struct{ next *node }

//go:noinline
func middle() { C.heavy() }

//go:noinline
func clock() {
	for i := 0; i < 2000000; i++ {
		time.Now()
	}
}

func main() {
	middle()
	clock()
	var list *node
	for i := 0; i < 1000000; i++ {
		list = &node{list}
	}
	for i := 0; i < 10; i++ {
		runtime.GC()
	}
	runtime.KeepAlive(list)
}
