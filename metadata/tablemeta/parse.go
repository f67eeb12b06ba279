package tablemeta

import (
	"encoding/json"
	"errors"
	"fmt"
	"unicode/utf8"
	"unique"

	"github.com/apache/iceberg-go"
	"github.com/go-faster/jx"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
	"github.com/restcatalog/restcatalog/metadata/internal/schemajson"
	"github.com/restcatalog/restcatalog/sortorder"
)

// Parse parses a metadata file's JSON, and retains data. Its error is a fault.Corrupt.
func Parse(data []byte) (*Metadata, error) {
	if !utf8.Valid(data) {
		return nil, fault.New(fault.Corrupt, "table metadata is not UTF-8 JSON")
	}
	p := parser{state: emptyState(0), currentSnapshotID: noSnapshot}
	d := jx.DecodeBytes(data)
	err := forEachMember(d, p.readMember)
	if err == nil && d.Next() != jx.Invalid {
		err = errors.New("text follows the JSON object")
	}
	if err == nil {
		err = p.finalize()
	}
	if err != nil {
		return nil, fault.New(fault.Corrupt, "invalid table metadata: %w", err)
	}
	m := &Metadata{state: p.state}
	for name, ref := range m.Refs {
		if m.SnapshotByID(ref.SnapshotID) == nil {
			return nil, fault.New(fault.Corrupt, "invalid table metadata: ref %q references the missing snapshot %d",
				name, ref.SnapshotID)
		}
	}
	m.encodeOnce.Do(func() { m.encoded = data })
	return m, nil
}

// noSnapshot is how versions 1 and 2 write an absent current snapshot.
const noSnapshot = -1

func emptyState(formatVersion int) state {
	return state{
		FormatVersion: formatVersion, LastPartitionID: iceberg.PartitionDataIDStart - 1,
		CurrentSchemaID: -1, DefaultSpecID: -1,
		Properties: iceberg.Properties{}, Refs: map[string]Ref{},
	}
}

type parser struct {
	state
	currentSnapshotID  int64
	v1Schema, v1Fields []byte
}

// forEachMember calls read for each non-null member, and prefixes its error with the key.
func forEachMember(d *jx.Decoder, read func(d *jx.Decoder, key []byte) error) error {
	var cause error
	err := d.ObjBytes(func(d *jx.Decoder, key []byte) error {
		if d.Next() == jx.Null {
			return d.Null()
		}
		cause = read(d, key)
		if cause != nil {
			cause = fmt.Errorf("%s: %w", key, cause)
		}
		return cause
	})
	if cause != nil {
		return cause
	}
	return err
}

func readList[T any](d *jx.Decoder, parse func(raw []byte) (T, error)) ([]T, error) {
	var items []T
	elements, err := d.ArrIter()
	if err != nil {
		return nil, err
	}
	for elements.Next() {
		raw, err := d.Raw()
		if err != nil {
			return nil, err
		}
		item, err := parse(raw)
		if err != nil {
			return nil, err
		}
		items = append(items, item)
	}
	return items, elements.Err()
}

func readStrings(d *jx.Decoder) (map[string]string, error) {
	values := map[string]string{}
	return values, forEachMember(d, func(d *jx.Decoder, key []byte) (err error) {
		// Every snapshot's summary repeats the same keys.
		values[unique.Make(string(key)).Value()], err = d.Str()
		return err
	})
}

func readInt(d *jx.Decoder) (int, error) {
	n, err := d.Int32()
	return int(n), err
}

func (m *rawMembers) read(d *jx.Decoder, key []byte) error {
	w := jx.Writer{Buf: *m}
	w.Comma()
	w.FieldStart(string(key))
	raw, err := d.Raw()
	*m = append(w.Buf, raw...)
	return err
}

func (p *parser) readMember(d *jx.Decoder, key []byte) (err error) {
	switch string(key) {
	case "format-version":
		p.FormatVersion, err = readInt(d)
	case "table-uuid":
		p.UUID, err = d.Str()
	case "location":
		p.Location, err = d.Str()
	case "last-sequence-number":
		p.LastSequenceNumber, err = d.Int64()
	case "last-updated-ms":
		p.LastUpdatedMS, err = d.Int64()
	case "last-column-id":
		p.LastColumnID, err = readInt(d)
	case "last-partition-id":
		p.LastPartitionID, err = readInt(d)
	case "next-row-id":
		p.NextRowID, err = d.Int64()
	case "current-schema-id":
		p.CurrentSchemaID, err = readInt(d)
	case "default-spec-id":
		p.DefaultSpecID, err = readInt(d)
	case "default-sort-order-id":
		p.DefaultSortOrderID, err = readInt(d)
	case "current-snapshot-id":
		p.currentSnapshotID, err = d.Int64()
	case "schema":
		p.v1Schema, err = d.Raw()
	case "partition-spec":
		p.v1Fields, err = d.Raw()
	case "properties":
		p.Properties, err = readStrings(d)
	case "schemas":
		p.schemas, err = readList(d, parseSchema)
	case "partition-specs":
		p.specs, err = readList(d, parseSpec)
	case "sort-orders":
		p.orders, err = readList(d, parseOrder)
	case "snapshots":
		p.Snapshots, err = readList(d, parseSnapshot)
	case "snapshot-log":
		p.SnapshotLog, err = readList(d, parseSnapshotLogEntry)
	case earlierLogKey:
		p.EarlierLog, err = readList(d, parseSnapshotLogEntry)
	case flushedBatchKey:
		p.FlushedBatch, err = d.Int64()
	case "metadata-log":
		p.MetadataLog, err = readList(d, parseMetadataLogEntry)
	case "statistics":
		p.Statistics, err = readList(d, parseStatistics)
	case "partition-statistics":
		p.PartitionStatistics, err = readList(d, parseStatistics)
	case "encryption-keys":
		p.encryptionKeys, err = readList(d, parseEncryptionKey)
	case "refs":
		err = forEachMember(d, p.readRef)
	default:
		err = p.unknown.read(d, key)
	}
	return err
}

func (p *parser) readRef(d *jx.Decoder, name []byte) error {
	raw, err := d.Raw()
	if err != nil {
		return err
	}
	ref := Ref{raw: raw}
	err = json.Unmarshal(raw, &ref)
	p.Refs[string(name)] = ref
	return err
}

// finalize sets the fields that old writers omit, and checks the invariants that readers rely on.
func (p *parser) finalize() error {
	if p.FormatVersion < 1 || p.FormatVersion > MaxFormatVersion {
		return fmt.Errorf("format-version is %d; versions 1 to %d are supported", p.FormatVersion, MaxFormatVersion)
	}
	if len(p.schemas) == 0 && p.v1Schema != nil {
		if err := p.convertV1Schema(); err != nil {
			return fmt.Errorf("schema: %w", err)
		}
	}
	if len(p.specs) == 0 && p.v1Fields != nil {
		spec, err := parseSpec(fmt.Appendf(nil, `{"spec-id":0,"fields":%s}`, p.v1Fields))
		if err != nil {
			return fmt.Errorf("partition-spec: %w", err)
		}
		p.specs, p.DefaultSpecID = append(p.specs, spec), spec.id
	}
	for _, spec := range p.specs {
		p.LastPartitionID = max(p.LastPartitionID, spec.value.LastAssignedFieldID())
	}
	if len(p.orders) == 0 {
		p.orders = append(p.orders, unsortedOrder)
	}
	main, hasMain := p.Refs[MainBranch]
	if !hasMain && p.currentSnapshotID != noSnapshot {
		p.Refs[MainBranch] = Ref{SnapshotID: p.currentSnapshotID, Type: Branch}
	}
	_, hasOrder := p.SortOrderByID(p.DefaultSortOrderID)
	switch {
	case p.Location == "":
		return errors.New("it has no location")
	case p.CurrentSchema() == nil:
		return errors.New("its current schema is missing")
	case p.DefaultSpec() == nil:
		return errors.New("its default partition spec is missing")
	case !hasOrder:
		return errors.New("its default sort order is missing")
	case hasMain && p.currentSnapshotID != noSnapshot && main.SnapshotID != p.currentSnapshotID:
		return errors.New("current-snapshot-id differs from the main branch")
	}
	return nil
}

func (p *parser) convertV1Schema() error {
	schema, err := parseSchema(p.v1Schema)
	if err != nil {
		return err
	}
	schema.raw = withID(schema.raw, "schema-id", schema.id)
	p.schemas, p.CurrentSchemaID = append(p.schemas, schema), schema.id
	return nil
}

// withID sets one key of a JSON object that has been parsed before.
func withID(raw []byte, key string, id int) []byte {
	tree, _ := jsontree.Decode[jsontree.Object](raw)
	tree[key] = id
	return jsontree.Encode(tree)
}

func parseSchema(raw []byte) (part[*iceberg.Schema], error) {
	tree, err := jsontree.Decode[jsontree.Object](raw)
	if err != nil {
		return part[*iceberg.Schema]{}, err
	}
	schema, err := schemajson.Parse(tree)
	if err != nil {
		return part[*iceberg.Schema]{}, err
	}
	return part[*iceberg.Schema]{schema.ID, schema, raw}, nil
}

var unsortedOrder = part[sortorder.Unbound]{raw: []byte(`{"order-id":0,"fields":[]}`)}

func parseOrder(raw []byte) (part[sortorder.Unbound], error) {
	var order sortorder.Unbound
	err := json.Unmarshal(raw, &order)
	return part[sortorder.Unbound]{order.ID, order, raw}, err
}

func parseSnapshotLogEntry(raw []byte) (SnapshotLogEntry, error) {
	entry := SnapshotLogEntry{raw: raw}
	err := forEachMember(jx.DecodeBytes(raw), func(d *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "timestamp-ms":
			entry.TimestampMS, err = d.Int64()
		case "snapshot-id":
			entry.SnapshotID, err = d.Int64()
		default:
			err = d.Skip()
		}
		return err
	})
	return entry, err
}

func parseMetadataLogEntry(raw []byte) (MetadataLogEntry, error) {
	entry := MetadataLogEntry{raw: raw}
	err := json.Unmarshal(raw, &entry)
	return entry, err
}

func parseStatistics(raw []byte) (StatisticsFile, error) {
	tree, err := jsontree.Decode[jsontree.Object](raw)
	r := jsontree.Reader{Err: err}
	file := StatisticsFile{SnapshotID: r.Long(tree, "snapshot-id"), Path: r.String(tree, "statistics-path"), JSON: raw}
	return file, r.Err
}

func parseEncryptionKey(raw []byte) (encryptionKey, error) {
	tree, err := jsontree.Decode[jsontree.Object](raw)
	r := jsontree.Reader{Err: err}
	key := encryptionKey{id: r.String(tree, "key-id"), raw: raw}
	return key, r.Err
}
