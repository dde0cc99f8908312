// Goroutines, channels, maps, sorting, JSON and the collector.
package main

import (
	"encoding/json"
	"fmt"
	"sort"
	"strconv"
)

type record struct {
	Name  string
	Score int
	Tags  []int
}

func produce(first int, out chan<- []byte) {
	for i := first; i < first+60000; i++ {
		encoded, _ := json.Marshal(record{"item-" + strconv.Itoa(i*7919%50021), i % 977, []int{i % 5, i % 11}})
		out <- encoded
	}
}

func main() {
	const producers = 4
	encoded := make(chan []byte, 64)
	for p := 0; p < producers; p++ {
		go produce(p*60000, encoded)
	}
	scores := map[string]int{}
	for i := 0; i < producers*60000; i++ {
		var r record
		if err := json.Unmarshal(<-encoded, &r); err != nil {
			panic(err)
		}
		scores[r.Name] += r.Score + r.Tags[1]
	}
	var ranking []record
	for name, score := range scores {
		ranking = append(ranking, record{Name: name, Score: score})
	}
	sort.Slice(ranking, func(i, j int) bool {
		a, b := ranking[i], ranking[j]
		return a.Score > b.Score || a.Score == b.Score && a.Name < b.Name
	})
	fmt.Println(len(ranking), ranking[:3])
}
