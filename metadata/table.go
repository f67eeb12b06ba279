package metadata

import (
	"sync"
	"time"

	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// Table is the immutable result of one load or commit of a table.
type Table struct {
	Ident            ident.Table
	MetadataLocation string // empty for a staged table
	*tablemeta.Metadata
	// FS gives access to the table's files, and to no other table's.
	FS storage.FS
	// Inlined is read together with MetadataLocation. In a commit's result it is zero.
	Inlined Backlog
	// Registered indicates that the table was registered from another catalog, which may still own it.
	Registered bool

	version *version
	// createdMS is when the table was created in, or registered with, this catalog.
	createdMS int64
	// isRenamedOrDropped indicates that a resent commit found the table by its UUID and not by its name.
	isRenamedOrDropped bool
}

// GetCachedEncoding returns the result of render, which it memoizes under name for the lifetime of the cached version.
func (t *Table) GetCachedEncoding(name string, render func() []byte) []byte {
	if t.version == nil {
		return render()
	}
	once, ok := t.version.encodings.Load(name)
	if !ok {
		once, _ = t.version.encodings.LoadOrStore(name, sync.OnceValue(render))
	}
	return once.(func() []byte)()
}

// Backlog describes a table's inlined rows that have not been flushed.
type Backlog struct {
	Rows    int64
	Bytes   int64
	LastSeq int64 // the sequence number of the newest batch ever inlined
	SinceMS int64 // the insertion time of the oldest unflushed batch
}

// MayPrecede reports whether an unflushed row may have been inserted at or before instant. An insertion time in the
// future comes from an incorrect clock, and is treated as unknown.
func (b Backlog) MayPrecede(instant time.Time) bool {
	return b.Rows > 0 && (b.SinceMS <= instant.UnixMilli() || b.SinceMS > nowMS())
}

// Entry describes a table in a listing. It is built without reading a metadata file.
type Entry struct {
	Ident            ident.Table
	UUID             string
	MetadataLocation string
	Inlined          Backlog
}
