package metadata

import (
	"context"
	"sync"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// loadCoalescer runs at most one load per table at a time. Callers that arrive during a load share the next one,
// because the running load could miss a commit that was acknowledged before their call.
type loadCoalescer struct {
	mu sync.Mutex
	// next has an entry for each running load. Its value is nil until a caller waits for the next load.
	next map[string]*pendingLoad
}

type pendingLoad struct {
	done  chan struct{}
	table *Table
	err   error
}

type loadFunc func(context.Context) (*Table, error)

func (s *loadCoalescer) load(ctx context.Context, key string, loadTable loadFunc) (*Table, error) {
	s.mu.Lock()
	shared, running := s.next[key]
	if running && shared == nil {
		shared = &pendingLoad{done: make(chan struct{})}
	}
	if s.next == nil {
		s.next = map[string]*pendingLoad{}
	}
	s.next[key] = shared
	s.mu.Unlock()
	if !running {
		defer func() {
			if pending := s.takePending(key); pending != nil {
				go s.runPending(key, pending, loadTable)
			}
		}()
		return loadTable(ctx)
	}
	select {
	case <-shared.done:
		return shared.table, shared.err
	case <-ctx.Done():
		return nil, ctx.Err()
	}
}

// takePending returns the load that callers are waiting for. If there is none, it deletes the key's entry.
func (s *loadCoalescer) takePending(key string) *pendingLoad {
	s.mu.Lock()
	defer s.mu.Unlock()
	pending := s.next[key]
	s.next[key] = nil
	if pending == nil {
		delete(s.next, key)
	}
	return pending
}

func (s *loadCoalescer) runPending(key string, pending *pendingLoad, load loadFunc) {
	for ; pending != nil; pending = s.takePending(key) {
		pending.run(load)
	}
}

func (l *pendingLoad) run(load loadFunc) {
	defer close(l.done)
	defer fault.Recover(&l.err, fault.Internal, "load a table")
	l.table, l.err = load(context.Background())
}
