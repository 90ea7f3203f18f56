package main

func framed(rounds int)
func frameless(rounds int)
func decoy()

func main() {
	framed(200000000)
	frameless(200000000)
}
