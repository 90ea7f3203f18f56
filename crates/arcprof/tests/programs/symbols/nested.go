// Nearly all the time is in square, inlined into step, inlined into heavy.
package main

var sink int

func square(x int) int {
	return x * x * x * x * x
}

func step(x, i int) int {
	return square(x) + i
}

//go:noinline
func heavy(n int) {
	x := 3
	for i := 0; i < n; i++ {
		x = step(x, i)
	}
	sink = x
}

type worker struct{ rounds int }

//go:noinline
func (w *worker) run() {
	for i := 0; i < w.rounds; i++ {
		heavy(1000000)
	}
}

func main() {
	(&worker{100}).run()
}
