package scan

import (
	"bufio"
	"cmp"
	"context"
	"crypto/sha256"
	"encoding/binary"
	"io"
	"iter"
	"math/bits"
	"os"
	"slices"
	"unsafe"

	"github.com/RoaringBitmap/roaring/v2"
	"github.com/apache/arrow-go/v18/arrow/array"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/pipeline"
)

// keySpill is a set of equality delete keys in temporary files.
//
// It stores a fixed-size digest of each key, so its memory does not depend on the keys' length or distribution.
// Keys are buffered, sorted by digest and written as runs. Runs of similar size are merged, which leaves
// a logarithmic number. A lookup sorts a batch of digests, and reads only their buckets, in file order.
type keySpill struct {
	directory      string
	maxBufferBytes int64
	buffer         []keyRecord
	runs           []*keyRun
}

// keyDigest is the first 128 bits of a key's SHA-256. Among 2^32 deleted keys and 2^32 rows, the probability
// that any two different keys share one is 2^-64, far below that of an undetected hardware error.
type keyDigest struct{ high, low uint64 }

func digestKey(key []byte) keyDigest {
	sum := sha256.Sum256(key)
	return keyDigest{binary.LittleEndian.Uint64(sum[:]), binary.LittleEndian.Uint64(sum[8:])}
}

// keyRecord is a digest with its source: the number of a delete file or, in a lookup, a row index.
type keyRecord struct {
	keyDigest
	source uint32
}

func compareDigests(a, b keyDigest) int {
	if a.high != b.high {
		return cmp.Compare(a.high, b.high)
	}
	return cmp.Compare(a.low, b.low)
}

func compareRecords(a, b keyRecord) int {
	if order := compareDigests(a.keyDigest, b.keyDigest); order != 0 {
		return order
	}
	return cmp.Compare(a.source, b.source)
}

const recordBytes = 20

func appendRecord(data []byte, record keyRecord) []byte {
	data = binary.LittleEndian.AppendUint64(data, record.high)
	data = binary.LittleEndian.AppendUint64(data, record.low)
	return binary.LittleEndian.AppendUint32(data, record.source)
}

func decodeRecord(data []byte) keyRecord {
	digest := keyDigest{binary.LittleEndian.Uint64(data), binary.LittleEndian.Uint64(data[8:])}
	return keyRecord{digest, binary.LittleEndian.Uint32(data[16:])}
}

const (
	maxSpillBufferBytes = 16 << 20
	// maxOpenRuns is how many runs may accumulate before they are merged.
	maxOpenRuns = 128
	// ioRecords is the maximum number of records in one read or write.
	ioRecords = 1600
	// A bucket holds about bucketRecords, until a run has 2^maxBucketBits buckets.
	bucketRecords = 64
	maxBucketBits = 18
	// maxGapRecords is the largest gap between two buckets that costs less to read than a second system call.
	maxGapRecords = 256
)

func wrapSpillError(err error) error {
	return fault.New(fault.Unavailable, "equality deletes need temporary disk space: %w", err)
}

func (s *keySpill) addKeys(ctx context.Context, keys *array.Binary, fileNumber uint32) error {
	maxRecords := max(int(s.maxBufferBytes/int64(unsafe.Sizeof(keyRecord{}))), 1)
	for row := range keys.Len() {
		if len(s.buffer) >= maxRecords {
			if err := s.writeBuffer(ctx); err != nil {
				return err
			}
		}
		if len(s.runs) >= maxOpenRuns {
			if err := s.mergeRuns(ctx); err != nil {
				return err
			}
		}
		s.buffer = append(s.buffer, keyRecord{digestKey(keys.Value(row)), fileNumber})
	}
	return nil
}

// flush makes the added keys visible to dropMatches.
func (s *keySpill) flush(ctx context.Context) error {
	if len(s.buffer) == 0 {
		return nil
	}
	if err := s.writeBuffer(ctx); err != nil {
		return err
	}
	s.buffer = nil
	return s.mergeRuns(ctx)
}

func (s *keySpill) writeBuffer(ctx context.Context) error {
	slices.SortFunc(s.buffer, compareRecords)
	run, err := writeRun(ctx, s.directory, int64(len(s.buffer)), pipeline.FromValues(s.buffer...))
	if err != nil {
		return err
	}
	s.runs, s.buffer = append(s.runs, run), s.buffer[:0]
	return nil
}

// mergeRuns merges the newest runs, so that each run that remains is over twice as large as all later ones together.
func (s *keySpill) mergeRuns(ctx context.Context) error {
	first := len(s.runs) - 1
	var recordCount, laterCount int64
	for i, run := range slices.Backward(s.runs) {
		if run.recordCount <= 2*laterCount {
			first, recordCount = i, laterCount+run.recordCount
		}
		laterCount += run.recordCount
	}
	inputs := s.runs[first:]
	if len(inputs) == 1 {
		return nil
	}
	merged, err := writeRun(ctx, s.directory, recordCount, mergeRecords(inputs, recordCount))
	if err != nil {
		return err
	}
	for _, run := range inputs {
		run.close()
	}
	s.runs = append(s.runs[:first], merged)
	return nil
}

// mergeRecords yields the records of several runs in order. Digests are uniformly distributed,
// so it takes one short range of them at a time from every run, and sorts that.
func mergeRecords(runs []*keyRun, recordCount int64) iter.Seq2[keyRecord, error] {
	return pipeline.Produce(func(emit func(keyRecord) bool) error {
		readers := make([]*bufio.Reader, len(runs))
		for i, run := range runs {
			section := io.NewSectionReader(run.file, 0, run.recordCount*recordBytes)
			readers[i] = bufio.NewReaderSize(section, ioRecords*recordBytes)
		}
		rangeBits := bits.Len64(uint64(recordCount / ioRecords))
		var records []keyRecord
		for prefix := range uint64(1) << rangeBits {
			records = records[:0]
			for _, reader := range readers {
				for {
					data, err := reader.Peek(recordBytes)
					if err == io.EOF {
						break
					} else if err != nil {
						return wrapSpillError(err)
					}
					record := decodeRecord(data)
					if record.high>>(64-rangeBits) != prefix {
						break
					}
					// A key may repeat any number of times in one file.
					if len(records) == 0 || records[len(records)-1] != record {
						records = append(records, record)
					}
					_, _ = reader.Discard(recordBytes) // the bytes are buffered
				}
			}
			slices.SortFunc(records, compareRecords)
			for _, record := range records {
				if !emit(record) {
					return nil
				}
			}
		}
		return nil
	})
}

// dropMatches clears keep for each row whose key is in one of the given delete files.
func (s *keySpill) dropMatches(keep []bool, keys *array.Binary, fileNumbers *roaring.Bitmap) error {
	probes := make([]keyRecord, 0, len(keep))
	for row := range keep {
		if keep[row] {
			probes = append(probes, keyRecord{digestKey(keys.Value(row)), uint32(row)})
		}
	}
	slices.SortFunc(probes, compareRecords)
	for _, run := range s.runs {
		if err := run.dropMatches(keep, probes, fileNumbers); err != nil {
			return err
		}
	}
	return nil
}

// close closes the runs but keeps them listed, so that a later lookup fails instead of finding no match.
func (s *keySpill) close() {
	for _, run := range s.runs {
		run.close()
	}
}

// keyRun is a file of sorted records. The leading bits of a digest select its bucket.
type keyRun struct {
	file        *os.File
	recordCount int64
	bucketBits  int
	// bucketStarts holds the index of each bucket's first record, and then recordCount.
	bucketStarts []int64
}

func (r *keyRun) getBucket(record keyRecord) uint64 { return record.high >> (64 - r.bucketBits) }

func (r *keyRun) close() { _ = r.file.Close() } // the content is no longer needed

// writeRun writes sorted records, of which there are at most maxRecords.
func writeRun(
	ctx context.Context, directory string, maxRecords int64, records iter.Seq2[keyRecord, error],
) (_ *keyRun, err error) {
	file, err := os.CreateTemp(directory, "restcatalog-keys-")
	if err != nil {
		return nil, wrapSpillError(err)
	}
	run := &keyRun{file: file, bucketBits: min(bits.Len64(uint64(maxRecords/bucketRecords)), maxBucketBits)}
	defer func() {
		if err != nil {
			run.close()
		}
	}()
	// The file is unlinked while open, so that a crash does not leave it behind.
	if err := os.Remove(file.Name()); err != nil {
		return nil, wrapSpillError(err)
	}
	run.bucketStarts = make([]int64, 1<<run.bucketBits+1)
	data := make([]byte, 0, ioRecords*recordBytes)
	for record, err := range records {
		if err != nil {
			return nil, err
		}
		if len(data) == cap(data) {
			if _, err := file.Write(data); err != nil {
				return nil, wrapSpillError(err)
			}
			data = data[:0]
			if err := ctx.Err(); err != nil {
				return nil, err
			}
		}
		data = appendRecord(data, record)
		run.bucketStarts[run.getBucket(record)+1]++
		run.recordCount++
	}
	if _, err := file.Write(data); err != nil {
		return nil, wrapSpillError(err)
	}
	for bucket := range 1 << run.bucketBits {
		run.bucketStarts[bucket+1] += run.bucketStarts[bucket]
	}
	return run, nil
}

// dropMatches clears keep for each of the sorted probes that matches a record of one of the given delete files.
func (r *keyRun) dropMatches(keep []bool, probes []keyRecord, fileNumbers *roaring.Bitmap) error {
	buffer := make([]byte, ioRecords*recordBytes)
	for len(probes) > 0 {
		// One range of records serves all the probes whose buckets are close together.
		start, end, probeCount := r.bucketStarts[r.getBucket(probes[0])], int64(0), 0
		for _, probe := range probes {
			bucket := r.getBucket(probe)
			if probeCount > 0 && r.bucketStarts[bucket]-end > maxGapRecords {
				break
			}
			end, probeCount = r.bucketStarts[bucket+1], probeCount+1
		}
		pending := probes[:probeCount]
		for ; start < end && len(pending) > 0; start += ioRecords {
			data := buffer[:min(end-start, ioRecords)*recordBytes]
			if _, err := r.file.ReadAt(data, start*recordBytes); err != nil {
				return wrapSpillError(err)
			}
			pending = joinSorted(keep, pending, data, fileNumbers)
		}
		probes = probes[probeCount:]
	}
	return nil
}

// joinSorted merge-joins probes with encoded records, and returns the probes that later records may still match.
func joinSorted(keep []bool, probes []keyRecord, data []byte, fileNumbers *roaring.Bitmap) []keyRecord {
	for len(data) > 0 && len(probes) > 0 {
		if binary.LittleEndian.Uint64(data) < probes[0].high { // most records
			data = data[recordBytes:]
			continue
		}
		record := decodeRecord(data)
		switch order := compareDigests(record.keyDigest, probes[0].keyDigest); {
		case order > 0:
			probes = probes[1:]
		case order == 0 && fileNumbers.Contains(record.source):
			keep[probes[0].source] = false
			probes = probes[1:]
		default:
			data = data[recordBytes:]
		}
	}
	return probes
}
