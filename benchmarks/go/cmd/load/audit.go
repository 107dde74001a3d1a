package main

import "kubetide/benchmarks/ledger"

// audit is what one subscriber got, held against what it should have.
type audit struct {
	delays   []int64 // In nanoseconds, for each version that came in its place.
	lastNano int64
	lost     int
	surplus  int // Repeated, out of order, or not selected.
}

// compare ignores what came after the ledger's end, where a replay runs on into live events.
func compare(expected []ledger.Entry, arrivals []arrival, end int64) (result audit) {
	for _, got := range arrivals {
		if got.revision > end {
			continue
		}
		for len(expected) > 0 && expected[0].Revision < got.revision {
			expected = expected[1:]
			result.lost++
		}
		if len(expected) == 0 || expected[0].Revision != got.revision {
			result.surplus++
			continue
		}
		result.delays = append(result.delays, got.nano-expected[0].SentNano)
		result.lastNano = got.nano
		expected = expected[1:]
	}
	result.lost += len(expected)
	return result
}
