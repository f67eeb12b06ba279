package storage

import (
	"context"
	"iter"

	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// Op is a kind of call.
type Op string

// The kinds of call. ReadFile is an OpOpen, and WriteFile an OpCreate and then an OpClose.
const (
	OpOpen   Op = "open"
	OpRead   Op = "read"
	OpStat   Op = "stat"
	OpCreate Op = "create"
	OpClose  Op = "close"
	OpRemove Op = "remove"
	OpList   Op = "list"
)

func (op Op) isRead() bool { return op == OpOpen || op == OpStat }

// Hook lets a test observe, delay or fail any call before it is made. Its error simulates an outage.
type Hook func(ctx context.Context, op Op, path string) error

// SetHook installs a hook on every FS of the warehouse, or with nil removes it.
func (w *Warehouse) SetHook(hook Hook) { w.hook.Store(&hook) }

func (w *Warehouse) begin(ctx context.Context, op Op, path string) error {
	w.metrics.calls.WithLabelValues(string(op)).Inc()
	if hook := w.hook.Load(); hook != nil && *hook != nil {
		if err := (*hook)(ctx, op, path); err != nil {
			return w.metrics.observe(fault.New(fault.Unavailable, "storage failed on %s: %w", path, err))
		}
	}
	return nil
}

// checkedFS checks each path and then delegates to the local disk or the object store.
type checkedFS struct {
	*Warehouse
	checkAccess func(ctx context.Context, op Op, normal string) error
}

func (g *checkedFS) route(ctx context.Context, op Op, path string) (FS, error) {
	normalized, err := Normalize(path)
	if err != nil {
		return nil, err
	}
	if err := g.checkAccess(ctx, op, normalized); err != nil {
		return nil, err
	}
	if !g.isAllowed(normalized) {
		return nil, fault.New(fault.Forbidden, "%s is outside the warehouse; start the server with --allow-location to permit it", path)
	}
	if err := g.begin(ctx, op, path); err != nil {
		return nil, err
	}
	if IsLocal(normalized) {
		return g.local, nil
	}
	return g.objects, nil
}

func (g *checkedFS) Open(ctx context.Context, path string) (File, error) {
	files, err := g.route(ctx, OpOpen, path)
	if err != nil {
		return nil, err
	}
	file, err := files.Open(ctx, path)
	if err != nil {
		return nil, g.metrics.observe(err)
	}
	return &checkedFile{file, ctx, g.Warehouse, path}, nil
}

func (g *checkedFS) ReadFile(ctx context.Context, path string) ([]byte, error) {
	files, err := g.route(ctx, OpOpen, path)
	if err != nil {
		return nil, err
	}
	data, err := files.ReadFile(ctx, path)
	g.metrics.read.Add(float64(len(data)))
	return data, g.metrics.observe(err)
}

func (g *checkedFS) Create(ctx context.Context, path string) (Writer, error) {
	files, err := g.route(ctx, OpCreate, path)
	if err != nil {
		return nil, err
	}
	writer, err := files.Create(ctx, path)
	if err != nil {
		return nil, g.metrics.observe(err)
	}
	return &checkedWriter{Writer: writer, ctx: ctx, warehouse: g.Warehouse, path: path}, nil
}

func (g *checkedFS) WriteFile(ctx context.Context, path string, data []byte) error {
	files, err := g.route(ctx, OpCreate, path)
	if err != nil {
		return err
	}
	if err := g.begin(ctx, OpClose, path); err != nil {
		return err
	}
	g.metrics.written.Add(float64(len(data)))
	return g.metrics.observe(files.WriteFile(ctx, path, data))
}

func (g *checkedFS) Stat(ctx context.Context, path string) (Info, error) {
	files, err := g.route(ctx, OpStat, path)
	if err != nil {
		return Info{}, err
	}
	info, err := files.Stat(ctx, path)
	return info, g.metrics.observe(err)
}

func (g *checkedFS) Remove(ctx context.Context, path string) error {
	files, err := g.route(ctx, OpRemove, path)
	if err != nil {
		return err
	}
	return g.metrics.observe(files.Remove(ctx, path))
}

func (g *checkedFS) List(ctx context.Context, directory string) iter.Seq2[Info, error] {
	files, err := g.route(ctx, OpList, directory)
	if err != nil {
		return func(yield func(Info, error) bool) { yield(Info{}, err) }
	}
	return files.List(ctx, directory)
}

type checkedFile struct {
	File
	ctx       context.Context
	warehouse *Warehouse
	path      string
}

func (f *checkedFile) ReadAt(buffer []byte, offset int64) (int, error) {
	if err := f.warehouse.begin(f.ctx, OpRead, f.path); err != nil {
		return 0, err
	}
	n, err := f.File.ReadAt(buffer, offset)
	f.warehouse.metrics.read.Add(float64(n))
	return n, f.warehouse.metrics.observe(err)
}

type checkedWriter struct {
	Writer
	ctx       context.Context
	warehouse *Warehouse
	path      string
}

func (w *checkedWriter) Write(data []byte) (int, error) {
	n, err := w.Writer.Write(data)
	w.warehouse.metrics.written.Add(float64(n))
	return n, w.warehouse.metrics.observe(err)
}

func (w *checkedWriter) Close() error {
	if err := w.warehouse.begin(w.ctx, OpClose, w.path); err != nil {
		w.Abort()
		return err
	}
	return w.warehouse.metrics.observe(w.Writer.Close())
}

type metrics struct {
	calls                   *prometheus.CounterVec
	read, written, failures prometheus.Counter
}

func newMetrics(registerer prometheus.Registerer) *metrics {
	factory := promauto.With(registerer)
	bytes := factory.NewCounterVec(prometheus.CounterOpts{
		Name: "restcatalog_storage_bytes_total", Help: "Bytes moved to and from the warehouse.",
	}, []string{"direction"})
	return &metrics{
		calls: factory.NewCounterVec(prometheus.CounterOpts{
			Name: "restcatalog_storage_calls_total", Help: "Calls on the warehouse.",
		}, []string{"op"}),
		read:    bytes.WithLabelValues("read"),
		written: bytes.WithLabelValues("written"),
		failures: factory.NewCounter(prometheus.CounterOpts{
			Name: "restcatalog_storage_failures_total", Help: "Calls that failed because storage was unavailable or full.",
		}),
	}
}

func (m *metrics) observe(err error) error {
	if fault.Is(err, fault.Unavailable) {
		m.failures.Inc()
	}
	return err
}
