package decode

import (
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

// A short input can expand to many cells: {} is a whole row of nulls. A batch ends after batchCells, and a row that
// would take it past maxCells is rejected.
const (
	batchCells = 1 << 20
	maxCells   = 8 << 20
	// bytesPerCell converts to cells the length of values that take no space in the input, such as dictionary entries
	// and defaults.
	bytesPerCell = 16
)

// target is the schema that rows are decoded into.
type target struct {
	schema  *iceberg.Schema
	arrow   *arrow.Schema
	profile *columnProfile // nil if the upload has not been profiled
	sampled bool           // profile covers only the first chunk
	options *Options
}

// batchBuilder builds record batches one row at a time. It is not safe for concurrent use.
type batchBuilder struct {
	*structBuilder
	target *target
	cells  int
}

func (o *Options) newValueFormat() textvalue.Format {
	return textvalue.Format{
		Strict:              true,
		DateOrder:           o.DateOrder,
		ExplicitDateOrder:   o.DateOrder != 0,
		EpochTicksPerSecond: o.Epoch,
	}
}

func (t *target) newBuilder() *batchBuilder {
	b := &batchBuilder{target: t}
	b.structBuilder = b.newStructBuilder(t.schema.Fields(), "", t.profile)
	return b
}

// isFull reports whether the batch has reached batchCells or limits.BatchRows.
func (b *batchBuilder) isFull(limits Limits) bool {
	return b.cells >= batchCells || (limits.BatchRows > 0 && b.rowCount >= limits.BatchRows)
}

func (b *batchBuilder) addCells(cells int) error {
	b.cells += cells
	if b.cells > maxCells {
		return fault.New(fault.TooLarge, "the row has more values than the limit of %d million",
			(maxCells-batchCells)>>20)
	}
	return nil
}

// finishBatch returns the rows added since the last call.
func (b *batchBuilder) finishBatch() arrow.RecordBatch {
	arrays := make([]arrow.Array, len(b.columns))
	for i, c := range b.columns {
		arrays[i] = array.MakeFromData(c.finish(b.target.arrow.Field(i).Type))
	}
	rows := b.rowCount
	b.rowCount, b.cells = 0, 0
	return batch.New(b.target.arrow, arrays, rows)
}

// builderPool shares batch builders among the goroutines that decode one upload.
type builderPool struct {
	mutex      sync.Mutex
	idle       []*batchBuilder
	newBuilder func() *batchBuilder
}

func (p *builderPool) get() *batchBuilder {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	if len(p.idle) == 0 {
		return p.newBuilder()
	}
	last := p.idle[len(p.idle)-1]
	p.idle = p.idle[:len(p.idle)-1]
	return last
}

// put returns an empty builder to the pool.
func (p *builderPool) put(b *batchBuilder) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	p.idle = append(p.idle, b)
}

// buildBatches calls appendRow until it returns false, and emits each batch as it fills.
func (p *builderPool) buildBatches(
	limits Limits, emit func(arrow.RecordBatch) bool, appendRow func(*batchBuilder) (bool, error),
) error {
	rows := p.get()
	for {
		more, err := appendRow(rows)
		if err != nil {
			return err
		}
		if more && !rows.isFull(limits) {
			continue
		}
		built := rows.finishBatch()
		if !more {
			p.put(rows)
		}
		if (built.NumRows() > 0 && !emit(built)) || !more {
			return nil
		}
	}
}
