package extsort

import "iter"

type blockStream = iter.Seq2[*block, error]

// run is a sequence of sorted rows, read one block at a time.
type run struct {
	// blocks are loaded and not fully consumed. The first block's rows before firstRow are consumed.
	blocks   []*block
	firstRow int

	readAhead *blockFuture // nil at the end of the run
	startRead func() *blockFuture
	release   func()
}

// blockFuture is the result of a background read. Its block is nil at the end of the stream.
type blockFuture struct {
	done  chan struct{}
	block *block
	err   error
}

func (f *blockFuture) wait() (*block, error) {
	<-f.done
	return f.block, f.err
}

// newStreamingRun reads the start of a stream, and returns the memory that the run will need: one block
// in use, one read ahead, and one that workers still reference. It calls release when the run is
// closed, or if it fails.
func (s *sorter) newStreamingRun(blocks blockStream, release func()) (r *run, memoryBytes int64, err error) {
	next, stop := iter.Pull2(blocks)
	r = &run{release: func() {
		stop()
		release()
	}}
	r.startRead = func() *blockFuture {
		future := &blockFuture{done: make(chan struct{})}
		go func() {
			defer close(future.done)
			future.err = s.runInSlot(s.ctx, func() (err error) {
				future.block, err, _ = next()
				return err
			})
		}()
		return future
	}
	r.readAhead = r.startRead()
	loaded, err := r.loadBlock()
	if loaded {
		memoryBytes = r.blocks[0].memoryBytes()
		var second *block
		if second, err = r.readAhead.wait(); second != nil {
			memoryBytes += 2 * second.memoryBytes()
		}
	}
	if err != nil {
		r.close()
		return nil, 0, err
	}
	return r, memoryBytes, nil
}

// loadBlock appends the next block, and reports whether there was one.
func (r *run) loadBlock() (bool, error) {
	if r.readAhead == nil {
		return false, nil
	}
	b, err := r.readAhead.wait()
	r.readAhead = nil
	if b == nil {
		return false, err
	}
	r.blocks = append(r.blocks, b)
	r.readAhead = r.startRead()
	return true, nil
}

func (r *run) close() {
	if r.readAhead != nil {
		<-r.readAhead.done
	}
	if r.release != nil {
		r.release()
	}
}
