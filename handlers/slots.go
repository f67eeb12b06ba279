package handlers

import (
	"io"
	"sync"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// slotPool limits concurrent requests. Beyond limit, it has a reserve of the same size for tables with few requests, so
// that the requests on one table cannot starve the others.
type slotPool struct {
	limit int
	// description identifies the requests in the error.
	description string

	mutex        sync.Mutex
	usedCount    int
	countByTable map[string]int
}

func newSlotPool(limit int, description string) *slotPool {
	return &slotPool{limit: limit, description: description, countByTable: map[string]int{}}
}

// acquire takes a slot for a request on the table with the given key, or fails with fault.Busy.
func (p *slotPool) acquire(tableKey string) (release func(), err error) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	mayUseReserve := p.usedCount < 2*p.limit && 4*p.countByTable[tableKey] < p.limit
	if p.usedCount >= p.limit && !mayUseReserve {
		return nil, fault.New(fault.Busy, "%d %s are in progress, %d of them on this table; --max-heavy-requests is %d",
			p.usedCount, p.description, p.countByTable[tableKey], p.limit)
	}
	p.usedCount++
	p.countByTable[tableKey]++
	return func() {
		p.mutex.Lock()
		defer p.mutex.Unlock()
		p.usedCount--
		p.countByTable[tableKey]--
		if p.countByTable[tableKey] == 0 {
			delete(p.countByTable, tableKey)
		}
	}, nil
}

// thresholdReader calls onThreshold once, when more than remainingBytes have been read. Its error ends the reading.
type thresholdReader struct {
	io.Reader
	remainingBytes int64
	onThreshold    func() error
	err            error
}

func (t *thresholdReader) Read(target []byte) (int, error) {
	if t.remainingBytes < 0 && t.onThreshold != nil {
		t.err, t.onThreshold = t.onThreshold(), nil
	}
	if t.err != nil {
		return 0, t.err
	}
	count, err := t.Reader.Read(target)
	t.remainingBytes -= int64(count)
	return count, err
}
