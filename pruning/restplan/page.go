package restplan

import (
	"context"
	"slices"
	"strconv"
	"sync"

	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning"
)

const (
	defaultPageFiles = 10_000
	maxPageBytes     = 2 << 20
	// A residual filter longer than maxSharedResidualBytes is simplified with each file's bounds.
	maxSharedResidualBytes = 256
	// A filter that needs at most unreservedFilterBytes is parsed without a memory reservation.
	unreservedFilterBytes = 4 << 20
)

// Page is one encoded response.
type Page struct {
	head, tasks, middle, deletes, tail []byte
	next                               *pruning.Cursor
}

var taskBuffers = sync.Pool{New: func() any { return new([]byte) }}

// JSON returns the parts of the response's body. They are valid until Release.
func (p *Page) JSON() [][]byte { return [][]byte{p.head, p.tasks, p.middle, p.deletes, p.tail} }

// Release returns the page's buffer to the pool.
func (p *Page) Release() {
	if buffer := p.tasks[:0]; cap(buffer) <= 2*maxPageBytes {
		taskBuffers.Put(&buffer)
	}
	p.tasks = nil
}

func (p *Page) finish(fields, planID string) {
	p.head = []byte("{" + fields + `"file-scan-tasks":[`)
	if len(p.deletes) > 0 {
		p.middle = []byte(`],"delete-files":[`)
	}
	p.tail = []byte("]}")
	if p.next != nil {
		p.tail = []byte(`],"plan-tasks":["` + formatPlanTask(planID, *p.next) + `"]}`)
	}
}

// buildPage encodes the tasks that follow the cursor from. quiet excludes a repeated page from the metrics.
func (s *Service) buildPage(
	ctx context.Context, table *metadata.Table, token *planToken, from pruning.Cursor, client Client, quiet bool,
) (*Page, error) {
	filterBytes, err := filter.EstimateJSONMemory(token.Request.Filter)
	if err != nil {
		return nil, err
	}
	if filterBytes > unreservedFilterBytes {
		reservation, err := s.Memory.ReserveForRequest(ctx, filterBytes, filterBytes)
		if err != nil {
			return nil, err
		}
		defer reservation.Release()
	}
	request := pruning.Request{After: token.Request.StartSnapshotID, From: from, SkipMetrics: quiet}
	current := table.SchemaByID(token.SchemaID)
	snapshotSchema := current
	if token.SnapshotID != nil {
		request.Snapshot = table.SnapshotByID(*token.SnapshotID)
		snapshotSchema = table.SchemaOf(request.Snapshot)
	}
	bound, err := token.Request.bind(current, snapshotSchema, client)
	if err != nil || request.Snapshot == nil {
		return &Page{}, err
	}
	w := newPageWriter(table, token, bound, client)
	request.Filter, request.Stats = bound.pruningFilter, bound.stats
	if w.residual == nil {
		request.Stats = slices.Concat(bound.stats, bound.where.FieldIDs())
	}
	plan, err := s.Planner.Plan(ctx, table, request)
	if err != nil {
		return nil, err
	}
	remainingFiles := table.Properties.GetInt(tablemeta.PropPlanPageFiles, defaultPageFiles)
	for task, err := range plan.Tasks(ctx) {
		if err == nil {
			err = w.add(&task)
		}
		if err != nil {
			return nil, err
		}
		remainingFiles--
		if remainingFiles <= 0 || len(w.page.tasks)+len(w.page.deletes) >= maxPageBytes {
			w.page.next = new(plan.Cursor())
			break
		}
	}
	return w.page, nil
}

type pageWriter struct {
	page     *Page
	bound    *binding
	files    fileWriter
	residual []byte // nil if each file has its own
	deletes  map[deleteKey]int
}

// deleteKey identifies a delete file. offset distinguishes the deletion vectors of one Puffin file.
type deleteKey struct {
	path   string
	offset int64
}

func newPageWriter(table *metadata.Table, token *planToken, bound *binding, client Client) *pageWriter {
	w := &pageWriter{
		page:     &Page{tasks: *taskBuffers.Get().(*[]byte)},
		bound:    bound,
		files:    fileWriter{table: table, token: token, client: client},
		residual: []byte("true"),
		deletes:  map[deleteKey]int{},
	}
	if client.Residuals {
		w.residual = bound.where.AppendJSON(nil)
		if len(w.residual) > maxSharedResidualBytes {
			w.residual = nil
		}
	}
	return w
}

func (w *pageWriter) add(task *pruning.Task) error {
	dst, err := w.files.appendFile(append(appendSeparator(w.page.tasks), `{"data-file":`...), &task.File, w.bound.stats)
	if err != nil {
		return err
	}
	if len(task.Deletes) > 0 {
		dst = append(dst, `,"delete-file-references":[`...)
		for _, file := range task.Deletes {
			index, err := w.addDelete(file)
			if err != nil {
				return err
			}
			dst = append(strconv.AppendInt(dst, int64(index), 10), ',')
		}
		dst[len(dst)-1] = ']'
	}
	dst = append(append(dst, `,"residual-filter":`...), w.residual...)
	if w.residual == nil {
		dst = w.bound.where.Narrow(pruning.GetFilterStats(&task.File)).AppendJSON(dst)
	}
	w.page.tasks = append(dst, '}')
	return nil
}

// Java uses these bounds to determine whether a position delete file references a single data file.
var deleteStats = []int{manifest.DeletePathID}

func (w *pageWriter) addDelete(file *manifest.File) (index int, err error) {
	key := deleteKey{file.Path, file.ContentOffset}
	index, sent := w.deletes[key]
	if !sent {
		index = len(w.deletes)
		w.deletes[key] = index
		w.page.deletes, err = w.files.appendFile(appendSeparator(w.page.deletes), file, deleteStats)
	}
	return index, err
}

func appendSeparator(list []byte) []byte {
	if len(list) > 0 {
		return append(list, ',')
	}
	return list
}
