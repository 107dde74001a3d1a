package main

import (
	"cmp"
	"slices"
	"sync"
	"time"

	"kubetide/benchmarks/events"
)

// store stands in for etcd. It keeps every change since the start.
type store struct {
	floor int64 // The revision before changes[0].

	mutex     sync.Mutex
	generator *events.Generator
	changes   []events.Change
	grown     chan struct{}
	listed    snapshot
}

// snapshot is what all the pages of one list are cut from.
type snapshot struct {
	revision int64
	items    []events.Change
}

func newStore(generator *events.Generator) *store {
	return &store{floor: generator.Revision, generator: generator, grown: make(chan struct{})}
}

// advance makes one create or update, and gives it.
func (s *store) advance(now time.Time) events.Change {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.changes = s.generator.Next(s.changes, now)
	close(s.grown)
	s.grown = make(chan struct{})
	return s.changes[len(s.changes)-1]
}

// after gives the changes above a revision, and a channel that closes when there are more.
func (s *store) after(revision int64) ([]events.Change, <-chan struct{}) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	return s.changes[min(int(revision-s.floor), len(s.changes)):], s.grown
}

// snapshot gives the one that was last listed, or with `fresh` the present one.
func (s *store) snapshot(fresh bool) snapshot {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if fresh && s.listed.revision != s.generator.Revision {
		s.listed = snapshot{s.generator.Revision, s.generator.Snapshot()}
		slices.SortFunc(s.listed.items, func(a, b events.Change) int {
			return cmp.Or(cmp.Compare(a.Namespace, b.Namespace), cmp.Compare(a.Name, b.Name))
		})
	}
	return s.listed
}
