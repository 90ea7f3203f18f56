// Grows the stacks of goroutines, panics, and starts itself again.
package main

import (
	"fmt"
	"os"
	"os/exec"
	"sync"
)

//go:noinline
func descend(depth int) int {
	var room [32]int
	if depth == 0 {
		return 0
	}
	room[depth%32] = 1
	return descend(depth-1) + room[depth%32]
}

//go:noinline
func load(pointer *int) int { return *pointer }

//go:noinline
func survives() (survived bool) {
	defer func() { survived = recover() != nil }()
	load(nil)
	return
}

func main() {
	var all sync.WaitGroup
	for i := 0; i < 50; i++ {
		all.Add(1)
		go func() { defer all.Done(); descend(1999) }()
	}
	all.Wait()
	fmt.Println(survives())
	if len(os.Args) == 1 {
		output, err := exec.Command(os.Args[0], "again").Output()
		fmt.Println(string(output), err)
	}
}
