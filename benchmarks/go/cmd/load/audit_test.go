package main

import (
	"testing"

	"kubetide/benchmarks/ledger"
)

func TestCompareCatchesBrokenHistories(t *testing.T) {
	expected := []ledger.Entry{{Revision: 2}, {Revision: 4}, {Revision: 6}}
	for name, each := range map[string]struct {
		revisions     []int64
		lost, surplus int
	}{
		"whole":            {[]int64{2, 4, 6}, 0, 0},
		"running on":       {[]int64{2, 4, 6, 7}, 0, 0},
		"with a hole":      {[]int64{2, 6}, 1, 0},
		"cut short":        {[]int64{2}, 2, 0},
		"with a repeat":    {[]int64{2, 4, 6, 6}, 0, 1},
		"out of order":     {[]int64{4, 2, 6}, 1, 1},
		"with an intruder": {[]int64{2, 3, 4, 6}, 0, 1},
	} {
		var arrivals []arrival
		for _, revision := range each.revisions {
			arrivals = append(arrivals, arrival{revision: revision})
		}
		if got := compare(expected, arrivals, 6); got.lost != each.lost || got.surplus != each.surplus {
			t.Errorf("%s: %d lost and %d surplus", name, got.lost, got.surplus)
		}
	}
}
