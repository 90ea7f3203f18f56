// Allocates blocks of twenty sizes, and writes its heap profile to standard output.
package main

import (
	"os"
	"runtime"
	"runtime/pprof"
)

var kept [][]byte

func main() {
	runtime.MemProfileRate = 1
	for size := 1; size <= 20; size++ {
		kept = append(kept, make([]byte, size*size*1000))
	}
	runtime.GC()
	pprof.WriteHeapProfile(os.Stdout)
}
