package extsort

import (
	"context"
	"sync"
	"sync/atomic"

	"github.com/apache/arrow-go/v18/arrow"
	"golang.org/x/sync/errgroup"

	"github.com/restcatalog/restcatalog/internal/batch"
)

// maxRunRows keeps one column of a chunk, and the radix sort's arrays, within a core's cache.
const maxRunRows = 1 << 16

// sorter collects the runs of the final merge. Whenever the open runs would exceed runBytes, it merges
// them into a spill file.
type sorter struct {
	Request
	limits
	ctx         context.Context
	interner    *batch.Interner
	workerSlots chan struct{} // a semaphore of workerCount

	mu        sync.Mutex
	openRuns  []*run
	openBytes int64
	spills    []*spillFile // not yet opened as runs
}

func newSorter(ctx context.Context, request Request) *sorter {
	s := &sorter{Request: request, limits: request.computeLimits(), ctx: ctx}
	s.interner = batch.NewInterner(request.Schema, s.internerBytes)
	s.workerSlots = make(chan struct{}, s.workerCount)
	return s
}

func (s *sorter) close() {
	s.closeOpenRuns()
	for _, spill := range s.spills {
		spill.close()
	}
}

func (s *sorter) closeOpenRuns() {
	for _, r := range s.openRuns {
		r.close()
	}
	s.openRuns, s.openBytes = nil, 0
}

// openAllRuns consumes Inputs, and leaves every row of the request in an open run.
func (s *sorter) openAllRuns() error {
	workers, ctx := errgroup.WithContext(s.ctx)
	workers.SetLimit(s.workerCount)
	var nextInput atomic.Int64
	for range min(s.workerCount, len(s.Inputs)) {
		workers.Go(withRecover(func() error { return s.sortInputs(ctx, workers, &nextInput) }))
	}
	for i, stream := range s.Runs {
		workers.Go(withRecover(func() error {
			if err := ctx.Err(); err != nil {
				return err
			}
			return s.openRun(s.verifyOrder(i, stream), func() {})
		}))
	}
	if err := workers.Wait(); err != nil {
		return err
	}
	// Opening a spill file can spill other runs, which appends to s.spills.
	for len(s.spills) > 0 {
		spill := s.spills[0]
		s.spills = s.spills[1:]
		if err := s.openRun(spill.readBlocks, spill.close); err != nil {
			return err
		}
	}
	return nil
}

// sortInputs claims and reads inputs until none is left. It passes each chunk to an idle worker, or sorts it itself.
func (s *sorter) sortInputs(ctx context.Context, workers *errgroup.Group, nextInput *atomic.Int64) error {
	rows := func(yield func(arrow.RecordBatch, error) bool) {
		for i := nextInput.Add(1) - 1; i < int64(len(s.Inputs)); i = nextInput.Add(1) - 1 {
			for b, err := range s.Inputs[i] {
				if err == nil {
					err = ctx.Err()
				}
				if !yield(b, err) {
					return
				}
			}
		}
	}
	for batches, err := range batch.Regroup(s.interner.Intern(rows), maxRunRows, s.chunkBytes) {
		if err != nil {
			return err
		}
		task := withRecover(func() error { return s.sortIntoRun(batches) })
		if workers.TryGo(task) {
			continue
		}
		if err := task(); err != nil {
			return err
		}
	}
	return nil
}

// sortIntoRun sorts batches into an in-memory run.
func (s *sorter) sortIntoRun(batches []arrow.RecordBatch) error {
	pending := pendingChunk{isSorted: true}
	var lastKey []byte
	for _, rows := range batches {
		keys, err := s.EncodeKeys(rows)
		if err != nil {
			return err
		}
		pending.add(&block{rows: rows, keys: keys}, 0, keys.Len())
		pending.isSorted = pending.isSorted && batch.IsAscending(lastKey, keys, keys.Len())
		lastKey = keys.Value(keys.Len() - 1)
	}
	var b *block
	if pending.isSorted && len(batches) == 1 {
		b = newRunBlock(batches[0], pending.ranges[0].keys)
	} else {
		w := acquireWorkspace()
		chunk := w.sortChunk(&pending)
		keys := batch.GatherStrings(nil, chunk.keys, chunk.refs) // first, while the keys are in the CPU cache
		b = newRunBlock(batch.Gather(nil, chunk.sources, chunk.refs), keys)
		w.release()
	}
	return s.addRun(&run{blocks: []*block{b}}, b.memoryBytes()-s.interner.SharedBytes(b.rows))
}

// verifyOrder returns the blocks of Runs[runIndex], or a *batch.UnsortedError where a key decreases.
func (s *sorter) verifyOrder(runIndex int, stream batch.Stream) blockStream {
	return func(yield func(*block, error) bool) {
		var lastKey []byte
		for rows, err := range s.interner.Intern(stream) {
			if err == nil && rows.NumRows() == 0 {
				continue
			}
			var keys batch.Strings
			if err == nil {
				keys, err = s.EncodeKeys(rows)
			}
			if err == nil && !batch.IsAscending(lastKey, keys, keys.Len()) {
				err = &batch.UnsortedError{Stream: runIndex}
			}
			if err != nil {
				yield(nil, err)
				return
			}
			lastKey = keys.Value(keys.Len() - 1)
			if !yield(newRunBlock(rows, keys), nil) {
				return
			}
		}
	}
}

func (s *sorter) openRun(blocks blockStream, release func()) error {
	r, memoryBytes, err := s.newStreamingRun(blocks, release)
	if err != nil {
		return err
	}
	return s.addRun(r, memoryBytes)
}

// addRun adds r to the open runs, after spilling them if it does not fit. Other workers wait for the spill.
func (s *sorter) addRun(r *run, memoryBytes int64) error {
	s.mu.Lock()
	defer s.mu.Unlock()
	defer func() { // also after an error or a panic, so that close releases r
		s.openRuns = append(s.openRuns, r)
		s.openBytes += memoryBytes
	}()
	if s.openBytes+memoryBytes <= s.runBytes || len(s.openRuns) < 2 {
		return nil
	}
	defer s.closeOpenRuns()
	spill, err := newSpillFile(s.SpillDir, s.chunkBytes/blocksPerChunk)
	if err != nil {
		return err
	}
	s.spills = append(s.spills, spill)
	return spill.writeAll(convertChunks(s, mergeRuns(s.openRuns, s.chunkBytes), spill.encodeChunk))
}
