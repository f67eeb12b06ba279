package rowformat

import (
	"context"
	"io"
	"runtime"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/pipeline"
)

// These limit the rows that one worker encodes at a time.
const (
	taskRows  = 4096
	taskBytes = 512 << 10
)

// appender appends the text of one row of a column or a batch.
type appender func(dst []byte, row int) []byte

// layout is a text format for one schema.
type layout struct {
	header, trailer string
	// separator precedes every row but the first.
	separator      string
	newRowAppender func(arrow.RecordBatch) appender
}

var textBufferPool = sync.Pool{New: func() any { return new([]byte) }}

func getTextWorkerCount() int { return min(2*runtime.GOMAXPROCS(0), 8) }

func writeText(ctx context.Context, w io.Writer, l layout, rows batch.Stream) error {
	if _, err := io.WriteString(w, l.header); err != nil {
		return err
	}
	separator := padCapacity(l.separator)
	encodeBatches := func(_ context.Context, batches []arrow.RecordBatch) (*[]byte, error) {
		buffer := textBufferPool.Get().(*[]byte)
		text := (*buffer)[:0]
		for _, b := range batches {
			appendRow := l.newRowAppender(b)
			for row := range int(b.NumRows()) {
				text = appendRow(batch.AppendShort(text, separator), row)
			}
		}
		*buffer = text
		return buffer, nil
	}
	skip := len(l.separator)
	tasks := batch.Regroup(rows, taskRows, taskBytes)
	for buffer, err := range pipeline.Map(ctx, tasks, getTextWorkerCount(), encodeBatches) {
		if err == nil {
			_, err = w.Write((*buffer)[skip:])
		}
		if err != nil {
			return err
		}
		skip = 0
		textBufferPool.Put(buffer)
	}
	_, err := io.WriteString(w, l.trailer)
	return err
}
