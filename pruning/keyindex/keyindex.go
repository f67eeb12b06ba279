// Package keyindex stores the set of keys of each data file in a sidecar file.
//
// An index is derived data. It covers every row of its file, including deleted rows, so it is valid for every snapshot.
// No metadata references it: its path is derived from the data file's path. A file whose index is missing or invalid is
// never pruned, and the index can always be rebuilt.
package keyindex

import (
	"context"
	"crypto/sha256"
	"encoding/json"
	"fmt"
	"hash/crc32"
	"slices"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/runtimefilter"
)

// Directory is the directory, under a table's location, that holds its indexes and nothing else.
const Directory = tablemeta.KeyIndexDirectory

// Indexes locates and builds the key indexes of one table.
type Indexes struct {
	fs        storage.FS
	directory string
	columns   []filter.Term
	mappings  map[int]int64 // see hashMapping
}

// New returns a table's indexes. It ignores columns in the index property that are no longer in the schema.
func New(fs storage.FS, location string, schema *iceberg.Schema, properties map[string]string) Indexes {
	columns, _ := tablemeta.IndexColumns(schema, properties)
	x := Indexes{fs: fs, directory: storage.Join(location, Directory), columns: columns}
	var mapping iceberg.NameMapping
	text := properties[tablemeta.PropNameMapping]
	if len(columns) > 0 && text != "" && json.Unmarshal([]byte(text), &mapping) == nil {
		x.mappings = map[int]int64{}
		x.hashMapping(mapping, 0)
	}
	return x
}

// hashMapping records, by field id, a hash of the names that lead to each field in a file that has no ids.
func (x Indexes) hashMapping(fields []iceberg.MappedField, parent uint32) {
	for _, field := range fields {
		hash := crc32.Update(parent, crc32.IEEETable, fmt.Appendf(nil, "%q", field.Names))
		if field.FieldID != nil {
			x.mappings[*field.FieldID] = int64(hash)
		}
		x.hashMapping(field.Fields, hash)
	}
}

// computeTag binds an index to what determines a column's values: the snapshot that added the file, and the name
// mapping. It is 0 for an index written together with its data file, which has field ids and a unique path.
func (x Indexes) computeTag(addedBy int64, fieldID int) int64 {
	if addedBy == 0 {
		return 0
	}
	return addedBy ^ x.mappings[fieldID]
}

// FieldIDs returns the indexed columns. Most tables have none.
func (x Indexes) FieldIDs() []int {
	var ids []int
	for _, column := range x.columns {
		ids = append(ids, column.FieldID)
	}
	return ids
}

func buildFileName(dataPath string, fieldID int) string {
	hash := sha256.Sum256([]byte(dataPath))
	return fmt.Sprintf("%x-%d.keys", hash[:16], fieldID)
}

func (x Indexes) buildPath(dataPath string, fieldID int) string {
	return storage.Join(x.directory, buildFileName(dataPath, fieldID))
}

// Paths returns the paths of a data file's indexes, whether or not they exist.
func (x Indexes) Paths(dataPath string) []string {
	var paths []string
	for _, column := range x.columns {
		paths = append(paths, x.buildPath(dataPath, column.FieldID))
	}
	return paths
}

// Remove deletes the indexes of a data file that is being discarded. Indexes that it fails to delete are left to
// cleanup.
func (x Indexes) Remove(ctx context.Context, dataPath string) {
	for _, path := range x.Paths(dataPath) {
		_ = x.fs.Remove(context.WithoutCancel(ctx), path)
	}
}

// ListMissing lists the directory once, and returns a function that returns the missing indexes of a data file.
func (x Indexes) ListMissing(ctx context.Context) (func(dataPath string) Indexes, error) {
	present := map[string]bool{}
	for file, err := range x.fs.List(ctx, x.directory) {
		if err != nil {
			return nil, err
		}
		present[file.Path[strings.LastIndexByte(file.Path, '/')+1:]] = true
	}
	return func(dataPath string) Indexes {
		missingIndexes := x
		missingIndexes.columns = slices.DeleteFunc(slices.Clone(x.columns), func(column filter.Term) bool {
			return present[buildFileName(dataPath, column.FieldID)]
		})
		return missingIndexes
	}, nil
}

// Builder builds the indexes of one data file.
type Builder struct {
	indexes  Indexes
	builders map[int]*runtimefilter.IndexBuilder
	// AddedBy is the id of the snapshot that added a file written by an engine. The engine may later write other rows
	// to the same path, and the index must not be used for them.
	AddedBy int64
}

// NewBuilder starts the indexes of a data file.
func (x Indexes) NewBuilder() *Builder {
	b := &Builder{indexes: x, builders: map[int]*runtimefilter.IndexBuilder{}}
	for _, column := range x.columns {
		b.builders[column.FieldID] = runtimefilter.NewIndexBuilder(column.Type)
	}
	return b
}

// Add adds some of a column's values, in any order. Different columns may be added at the same time.
func (b *Builder) Add(fieldID int, values arrow.Array) {
	// An index error must not fail a write. After an error, the index never prunes its file.
	_ = b.builders[fieldID].Add(values)
}

// Write stores the indexes, once every row has been added.
func (b *Builder) Write(ctx context.Context, dataPath string) error {
	for fieldID, builder := range b.builders {
		data, err := builder.Encode(b.indexes.computeTag(b.AddedBy, fieldID))
		if err == nil {
			err = b.indexes.fs.WriteFile(ctx, b.indexes.buildPath(dataPath, fieldID), data)
		}
		if err != nil && !fault.Is(err, fault.AlreadyExists) {
			return err
		}
	}
	return nil
}
