package scan

import (
	"context"
	"fmt"
	"slices"
	"sync"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/sortorder"
)

// equalityDeletes holds the keys of a scan's equality delete files, and spills them to disk above the memory limit.
// Files with the same equality ids share an index, so each row requires one lookup for all of them.
type equalityDeletes struct {
	mutex   sync.RWMutex
	indexes map[string]*equalityIndex // by field ids
	// files has the fully loaded delete files, by the digest of their field ids and path.
	files          map[keyDigest]loadedFile
	lastFileNumber uint32
	keyBytes       int64
}

// loadedFile identifies a delete file in its index.
type loadedFile struct {
	number  uint32
	spilled bool // some of its keys are on disk
}

const (
	// keyOverheadBytes is the memory for a key in an index, excluding the key itself.
	keyOverheadBytes = 64
	// loadedFileBytes is the size of an entry of equalityDeletes.files.
	loadedFileBytes = 48
)

type equalityIndex struct {
	name     string
	fieldIDs []int
	schema   *iceberg.Schema
	// keys maps a key to the head of its linked list in occurrences. Index 0 terminates a list.
	keys        map[string]uint32
	occurrences []keyOccurrence
	spill       keySpill
}

type keyOccurrence struct{ fileNumber, previous uint32 }

// equalityTest is the part of an index that applies to one data file.
type equalityTest struct {
	lock        sync.Locker
	index       *equalityIndex
	fileNumbers *roaring.Bitmap
	spilled     bool
}

// loadEqualityTests loads the equality delete files of a task that are not loaded yet.
func (s *Scan) loadEqualityTests(ctx context.Context, task pruning.Task) ([]equalityTest, error) {
	s.equality.mutex.Lock()
	defer s.equality.mutex.Unlock()
	var tests []equalityTest
	for file, err := range task.AllDeletes(ctx) {
		if err != nil {
			return nil, err
		}
		if file.Content != manifest.EqualityDeletes {
			continue
		}
		index, err := s.getEqualityIndex(file)
		if err != nil {
			return nil, err
		}
		loaded, err := s.loadKeys(ctx, index, file)
		if err != nil {
			return nil, err
		}
		i := slices.IndexFunc(tests, func(test equalityTest) bool { return test.index == index })
		if i < 0 {
			i = len(tests)
			tests = append(tests, equalityTest{
				lock: s.equality.mutex.RLocker(), index: index, fileNumbers: roaring.New(),
			})
		}
		tests[i].fileNumbers.Add(loaded.number)
		tests[i].spilled = tests[i].spilled || loaded.spilled
	}
	for _, test := range tests {
		if err := test.index.spill.flush(ctx); err != nil {
			return nil, err
		}
	}
	return tests, nil
}

func (s *Scan) getEqualityIndex(file *manifest.File) (*equalityIndex, error) {
	ids := slices.Compact(slices.Sorted(slices.Values(file.EqualityIDs)))
	name := fmt.Sprint(ids)
	if index := s.equality.indexes[name]; index != nil {
		return index, nil
	}
	probed, err := s.buildProbeSchema(ids) // so that keys and data have the same types
	if err != nil {
		return nil, err
	}
	var fields []iceberg.NestedField
	for _, id := range ids {
		path := findFieldPath(probed.Fields(), id)
		if _, nested := path[len(path)-1].Type.(iceberg.NestedType); nested {
			return nil, fault.New(fault.Unsupported, "%s deletes by field %d, which is not a primitive", file.Path, id)
		}
		fields = addFieldPath(fields, path)
	}
	s.equality.indexes[name] = &equalityIndex{
		name: name, fieldIDs: ids, schema: iceberg.NewSchema(0, fields...),
		keys: map[string]uint32{}, occurrences: make([]keyOccurrence, 1),
		spill: keySpill{
			directory:      s.scanner.spillDir,
			maxBufferBytes: min(s.scanner.getMaxDeleteBytes()/4, maxSpillBufferBytes),
		},
	}
	return s.equality.indexes[name], nil
}

// loadKeys adds a delete file to an index, unless it is there already.
func (s *Scan) loadKeys(ctx context.Context, index *equalityIndex, file *manifest.File) (loadedFile, error) {
	deletes, id := &s.equality, digestKey([]byte(index.name+file.Path))
	if loaded, ok := deletes.files[id]; ok {
		return loaded, nil
	}
	deletes.lastFileNumber++ // the number of a partially loaded file is never used
	loaded := loadedFile{number: deletes.lastFileNumber}
	maxKeyBytes := s.scanner.getMaxKeyBytes()
	// A file that cannot fit is spilled entirely, which preserves the memory for smaller files.
	loaded.spilled = file.RecordCount > maxKeyBytes/keyOverheadBytes
	for b, err := range s.readDeleteFile(ctx, file, index.schema, index.fieldIDs) {
		if err != nil {
			return loaded, err
		}
		keys, err := index.encodeKeys(b)
		if err != nil {
			return loaded, err
		}
		batchBytes := int64(keys.Len()*keyOverheadBytes + len(keys.ValueBytes()))
		loaded.spilled = loaded.spilled || deletes.keyBytes+batchBytes > maxKeyBytes
		if !loaded.spilled {
			index.addKeys(keys, loaded.number)
			deletes.keyBytes += batchBytes
		} else if err := index.spill.addKeys(ctx, keys, loaded.number); err != nil {
			return loaded, err
		}
	}
	if int64(len(deletes.files))*loadedFileBytes > s.scanner.getMaxDeleteBytes()/8 {
		clear(deletes.files) // a file that is needed again is loaded again, under a new number
	}
	deletes.files[id] = loaded
	return loaded, nil
}

func (x *equalityIndex) addKeys(keys *array.Binary, fileNumber uint32) {
	for row := range keys.Len() {
		key := keys.ValueString(row) // it shares the memory of keys
		x.occurrences = append(x.occurrences, keyOccurrence{fileNumber, x.keys[key]})
		x.keys[key] = uint32(len(x.occurrences) - 1)
	}
}

// encodeKeys encodes each row's key so that byte equality is Iceberg's: null equals null, and NaN equals NaN.
func (x *equalityIndex) encodeKeys(rows arrow.RecordBatch) (*array.Binary, error) {
	columns := make([]sortorder.KeyColumn, len(x.fieldIDs))
	for i, id := range x.fieldIDs {
		columns[i].Values = batch.Column(rows, id)
	}
	return sortorder.EncodeKeys(columns)
}

func (t equalityTest) dropMatches(keep []bool, rows arrow.RecordBatch) error {
	keys, err := t.index.encodeKeys(rows)
	if err != nil {
		return err
	}
	t.lock.Lock()
	defer t.lock.Unlock()
	for row := range keep {
		if !keep[row] {
			continue
		}
		for i := t.index.keys[keys.ValueString(row)]; i != 0 && keep[row]; i = t.index.occurrences[i].previous {
			keep[row] = !t.fileNumbers.Contains(t.index.occurrences[i].fileNumber)
		}
	}
	if t.spilled {
		return t.index.spill.dropMatches(keep, keys, t.fileNumbers)
	}
	return nil
}

// Close releases the temporary files of a finished scan. Otherwise the garbage collector releases them.
func (s *Scan) Close() {
	s.equality.mutex.Lock()
	defer s.equality.mutex.Unlock()
	for _, index := range s.equality.indexes {
		index.spill.close()
	}
}
