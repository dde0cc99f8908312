// Go jumps into the middle of duffcopy and duffzero, preempts loops by signal, moves stacks and recovers from faults.
package main

import (
	"fmt"
	"os"
	"runtime"
	"time"
)

type small [12]int64
type large [100]int64

//go:noinline
func copySmall(to, from *small) { *to = *from }

//go:noinline
func copyLarge(to, from *large) { *to = *from; *from = large{} }

//go:noinline
func grow(depth int) int {
	var frame small
	if depth > 0 {
		frame[depth%len(frame)] = int64(grow(depth - 1))
	}
	return int(frame[depth%len(frame)]) + 1
}

func dereference(pointer *int) (result interface{}) {
	defer func() { result = recover() }()
	return *pointer
}

func main() {
	// With one processor, only a signal can take it back from a loop that makes no call.
	runtime.GOMAXPROCS(1)
	go func() {
		for {
		}
	}()
	for i := 0; i < 3; i++ {
		time.Sleep(time.Millisecond)
		runtime.GC()
	}

	var a, b small
	var c, d large
	for i := 0; i < 20000; i++ {
		a[i%len(a)] += int64(i)
		copySmall(&b, &a)
		c[i%len(c)] = b[3]
		copyLarge(&d, &c)
	}
	fmt.Println(b, d[99], c[99], grow(20000), dereference(nil))
	os.Exit(7)
}
