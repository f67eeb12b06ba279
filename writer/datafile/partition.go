package datafile

import (
	"encoding/binary"
	"sync"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/batch"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/transform"
	"github.com/restcatalog/restcatalog/sortorder"
)

// partitionIndexBytes is the length of the partition index at the start of a key.
const partitionIndexBytes = 4

var partitionLimit = batch.SetLimit{Values: MaxFiles, Bytes: 16 << 20}

// partitioner assigns indexes to partitions in order of first occurrence. It is safe for concurrent use.
type partitioner struct {
	fields      []partitionField // empty if every row is in partition 0
	tupleLength int

	mu     sync.Mutex
	seen   batch.StringSet
	isFull bool
	tuples [][][]byte
}

// partitionField is a field of the spec that is not void.
type partitionField struct {
	position, sourceID int
	transform          iceberg.Transform
	source             iceberg.Type
}

func newPartitioner(request Request) (*partitioner, error) {
	p := &partitioner{tupleLength: request.Spec.NumFields()}
	if request.Partition != nil {
		p.tuples = [][][]byte{request.Partition}
		return p, nil
	}
	for position := range p.tupleLength {
		field := request.Spec.Field(position)
		if _, void := field.Transform.(iceberg.VoidTransform); void {
			continue
		}
		source, ok := request.Schema.FindTypeByID(field.SourceID())
		if !ok {
			return nil, fault.New(fault.Invalid, "partition field %q references column %d, which is not in the schema",
				field.Name, field.SourceID())
		}
		p.fields = append(p.fields, partitionField{position, field.SourceID(), field.Transform, source})
	}
	if !p.isComputed() {
		p.tuples = [][][]byte{make([][]byte, p.tupleLength)}
	}
	return p, nil
}

// CheckPartitionLimits returns a fault.TooLarge if the rows exceed one write's partition count or size.
func CheckPartitionLimits(schema *iceberg.Schema, spec *iceberg.PartitionSpec, rows arrow.RecordBatch) error {
	p, err := newPartitioner(Request{Schema: schema, Spec: *spec})
	if err == nil && p.isComputed() {
		_, err = p.assignIndexes(rows)
	}
	return err
}

func (p *partitioner) isComputed() bool { return len(p.fields) > 0 }

// splitKey splits a key into its partition index and its sort key.
func (p *partitioner) splitKey(key []byte) (int, []byte) {
	if !p.isComputed() {
		return 0, key
	}
	return int(binary.BigEndian.Uint32(key)), key[partitionIndexBytes:]
}

func (p *partitioner) getTuple(index int) [][]byte {
	p.mu.Lock()
	defer p.mu.Unlock()
	return p.tuples[index]
}

// prefixKeys returns each row's partition index followed by its sort key. sortKeys may be the zero value.
func (p *partitioner) prefixKeys(rows arrow.RecordBatch, sortKeys batch.Strings) (batch.Strings, error) {
	indexes, err := p.assignIndexes(rows)
	if err != nil {
		return batch.Strings{}, err
	}
	keys := batch.Strings{
		Offsets: make([]int32, 1, len(indexes)+1),
		Data:    make([]byte, 0, partitionIndexBytes*len(indexes)+len(sortKeys.Data)),
	}
	for row, index := range indexes {
		keys.Data = binary.BigEndian.AppendUint32(keys.Data, uint32(index))
		if sortKeys.Offsets != nil {
			keys.Data = append(keys.Data, sortKeys.Value(row)...)
		}
		keys.Offsets = append(keys.Offsets, int32(len(keys.Data)))
	}
	return keys, nil
}

func (p *partitioner) assignIndexes(rows arrow.RecordBatch) ([]int32, error) {
	columns := make([]sortorder.KeyColumn, len(p.fields))
	for i, field := range p.fields {
		source := batch.Column(rows, field.sourceID)
		if source == nil {
			return nil, fault.New(fault.Unsupported, "cannot partition by column %d, which is inside a list or a map",
				field.sourceID)
		}
		var err error
		if columns[i].Values, err = transform.Apply(field.transform, field.source, source); err != nil {
			return nil, err
		}
	}
	encoded, err := sortorder.EncodeKeys(columns)
	if err != nil {
		return nil, err
	}
	indexes := make([]int32, rows.NumRows())
	p.mu.Lock()
	defer p.mu.Unlock()
	p.isFull = p.isFull || !p.seen.Encode(batch.ViewStrings(encoded), indexes, partitionLimit)
	if p.isFull {
		return nil, fault.New(fault.TooLarge, "the rows have more than %d partitions, or their partition values "+
			"exceed %d MiB; use a coarser partition spec, or split the upload",
			partitionLimit.Values, partitionLimit.Bytes>>20)
	}
	for row, index := range indexes {
		if int(index) == len(p.tuples) {
			p.tuples = append(p.tuples, p.buildTuple(columns, row))
		}
	}
	return indexes, nil
}

func (p *partitioner) buildTuple(columns []sortorder.KeyColumn, row int) [][]byte {
	tuple := make([][]byte, p.tupleLength)
	for i, field := range p.fields {
		value := batch.Literal(columns[i].Values, field.transform.ResultType(field.source), row)
		tuple[field.position] = scalar.ToBytes(value)
	}
	return tuple
}
