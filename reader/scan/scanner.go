// Package scan reads scan tasks into Arrow batches. It is the only reader of a table's data files.
//
// A scan applies position deletes, equality deletes and deletion vectors of any size. It matches
// columns by field id or name mapping, and fills a missing column from the file's identity partition,
// the field's initial default, or null. With a filter it returns exactly the matching rows, and skips
// a row group or page only if its metadata excludes a match. A file that cannot be read correctly
// causes a fault.Unsupported, and a corrupt file a fault.Corrupt. Scanners and scans are safe for
// concurrent use.
package scan

import (
	"context"
	"math"
	"sync"

	"github.com/apache/iceberg-go"
	"github.com/prometheus/client_golang/prometheus"
	"github.com/prometheus/client_golang/prometheus/promauto"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/parquet/parquetread"
	"github.com/restcatalog/restcatalog/internal/sizedlru"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
)

// PositionField is the metadata column for the position of each row in its file.
var PositionField = iceberg.NestedField{
	ID: math.MaxInt32 - 2, Name: "_pos", Type: iceberg.PrimitiveTypes.Int64, Required: true,
}

// Config configures a Scanner.
type Config struct {
	// Budget sizes the footer cache, and limits a scan's memory for deletes and pages.
	Budget *memory.Budget
	// SpillDir is the directory for equality delete keys that do not fit in memory.
	// If it is empty, the system's temporary directory is used.
	SpillDir string
	// Registerer receives the metrics. It may be nil.
	Registerer prometheus.Registerer
}

// Scanner starts scans, and caches the footers that they read.
type Scanner struct {
	workBytes int64
	spillDir  string
	footers   *sizedlru.Cache[*parquetread.Footer]
	rowGroups *prometheus.CounterVec
	readBytes prometheus.Counter
}

// New returns a scanner.
func New(config Config) *Scanner {
	metrics := promauto.With(config.Registerer)
	return &Scanner{
		workBytes: config.Budget.WorkBytes(),
		spillDir:  config.SpillDir,
		footers:   sizedlru.New(config.Budget.CacheBytes(memory.Footers), (*parquetread.Footer).MemoryBytes),
		rowGroups: metrics.NewCounterVec(prometheus.CounterOpts{
			Name: "restcatalog_scan_row_groups_total",
			Help: "Row groups that scans read, or skipped by the named rule.",
		}, []string{"outcome"}),
		readBytes: metrics.NewCounter(prometheus.CounterOpts{
			Name: "restcatalog_scan_read_bytes_total",
			Help: "Bytes that scans read from data and delete files.",
		}),
	}
}

// CheckTaskReadable returns a fault.Unsupported if a task's files or the types in schema are not supported.
func CheckTaskReadable(task pruning.Task, schema *iceberg.Schema) error {
	if _, err := batch.Schema(schema); err != nil {
		return err
	}
	return CheckTaskFilesReadable(task)
}

// CheckTaskFilesReadable returns a fault.Unsupported if a task's data file or one of its delete files is not supported.
func CheckTaskFilesReadable(task pruning.Task) error {
	for _, file := range append([]*manifest.File{&task.File}, task.Deletes...) {
		if err := CheckReadable(file); err != nil {
			return err
		}
	}
	return nil
}

// CheckReadable returns a fault.Unsupported if a data or delete file is encrypted or has an unsupported format.
func CheckReadable(file *manifest.File) error {
	if len(file.KeyMetadata) > 0 {
		return fault.New(fault.Unsupported, "%s is encrypted, and this server cannot read it", file.Path)
	}
	if file.Format != manifest.Parquet && !file.IsDeletionVector() {
		return fault.New(fault.Unsupported,
			"%s is in the format %s, and this server reads only Parquet", file.Path, file.Format)
	}
	return nil
}

// lazyFile is a reference-counted file. It is opened on the first read, and closed when the count drops to zero.
type lazyFile struct {
	open      func() (storage.File, error)
	readBytes prometheus.Counter

	mutex          sync.Mutex
	file           storage.File
	referenceCount int
}

func (s *Scanner) newLazyFile(ctx context.Context, files storage.FS, path string) *lazyFile {
	return &lazyFile{open: func() (storage.File, error) { return files.Open(ctx, path) }, readBytes: s.readBytes}
}

// acquire keeps the file open until release is called.
func (s *lazyFile) acquire() (release func()) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	s.referenceCount++
	return func() {
		s.mutex.Lock()
		defer s.mutex.Unlock()
		s.referenceCount--
		if s.referenceCount == 0 && s.file != nil {
			_ = s.file.Close() // the file is read-only
			s.file = nil
		}
	}
}

// getOrOpen returns the open file. The caller must have called acquire.
func (s *lazyFile) getOrOpen() (file storage.File, err error) {
	s.mutex.Lock()
	defer s.mutex.Unlock()
	if s.file == nil {
		if file, err = s.open(); err != nil {
			return nil, err
		}
		s.file = file
	}
	return s.file, nil
}

func (s *lazyFile) ReadAt(data []byte, offset int64) (int, error) {
	defer s.acquire()()
	file, err := s.getOrOpen()
	if err != nil {
		return 0, err
	}
	s.readBytes.Add(float64(len(data)))
	return file.ReadAt(data, offset)
}
