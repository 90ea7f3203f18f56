// Goroutines whose stacks move, and which change threads, in the middle of calls.
package main

import (
	"runtime"
	"sync"
)

//go:noinline
func descend(depth int) int {
	var padding [128]int
	padding[depth%128] = 3
	if depth == 0 {
		runtime.GC()
		return 0
	}
	runtime.Gosched()
	return descend(depth-1) + padding[depth%128]
}

func run() {
	var group sync.WaitGroup
	for i := 0; i < 4; i++ {
		group.Add(1)
		go func() {
			defer group.Done()
			if descend(50) != 150 {
				panic("wrong sum")
			}
		}()
	}
	group.Wait()
}

func main() { run() }
