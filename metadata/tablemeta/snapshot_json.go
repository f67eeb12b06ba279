package tablemeta

import (
	"bytes"
	"errors"
	"maps"
	"slices"

	"github.com/go-faster/jx"
)

// UnmarshalJSON reads a snapshot, and keeps the keys that it does not know.
func (s *Snapshot) UnmarshalJSON(data []byte) error {
	parsed, err := parseSnapshot(bytes.Clone(data))
	if err == nil {
		*s = *parsed
	}
	return err
}

func toOptional[T any](value T, err error) (*T, error) { return &value, err }

func parseSnapshot(raw []byte) (*Snapshot, error) {
	s := &Snapshot{raw: raw}
	var hasID, hasTime bool
	err := forEachMember(jx.DecodeBytes(raw), func(d *jx.Decoder, key []byte) (err error) {
		switch string(key) {
		case "snapshot-id":
			s.ID, err = d.Int64()
			hasID = true
		case "parent-snapshot-id":
			s.ParentID, err = toOptional(d.Int64())
		case "sequence-number":
			s.SequenceNumber, err = d.Int64()
		case "timestamp-ms":
			s.TimestampMS, err = d.Int64()
			hasTime = true
		case "manifest-list":
			s.ManifestList, err = d.Str()
		case "manifests":
			s.Manifests, err = readList(d, func(raw []byte) (string, error) { return jx.DecodeBytes(raw).Str() })
		case "summary":
			s.Summary, err = readStrings(d)
		case "schema-id":
			s.SchemaID, err = toOptional(readInt(d))
		case "first-row-id":
			s.FirstRowID, err = toOptional(d.Int64())
		case "added-rows":
			s.AddedRows, err = toOptional(d.Int64())
		default:
			err = s.unknown.read(d, key)
		}
		return err
	})
	if err == nil && (!hasID || !hasTime) {
		err = errors.New("a snapshot needs a snapshot-id and a timestamp-ms")
	}
	return s, err
}

// MarshalJSON writes the snapshot from its fields.
func (s *Snapshot) MarshalJSON() ([]byte, error) { return s.encode(), nil }

func (s *Snapshot) encode() []byte {
	w := writer{jx.Writer{Buf: make([]byte, 0, 768)}}
	w.RawStr(`{"snapshot-id":`)
	w.Int64(s.ID)
	w.writeOptional("parent-snapshot-id", s.ParentID)
	w.writeOptional("sequence-number", nilIfZero(s.SequenceNumber))
	w.writeNumber("timestamp-ms", s.TimestampMS)
	if s.Summary != nil {
		w.writeStringMap("summary", s.Summary)
	}
	if s.ManifestList != "" {
		w.writeKey("manifest-list")
		w.Str(s.ManifestList)
	} else {
		writeList(&w, "manifests", s.Manifests, w.writeString)
	}
	if s.SchemaID != nil {
		w.writeNumber("schema-id", int64(*s.SchemaID))
	}
	w.writeOptional("first-row-id", s.FirstRowID)
	w.writeOptional("added-rows", s.AddedRows)
	w.Raw(s.unknown)
	w.ObjEnd()
	return bytes.Clone(w.Buf)
}

// writer appends members to an object that already has one.
type writer struct{ jx.Writer }

func (w *writer) writeKey(name string) {
	w.Comma()
	w.FieldStart(name)
}

func (w *writer) writeString(value string) { w.Str(value) }

func (w *writer) writeNumber(name string, value int64) {
	w.writeKey(name)
	w.Int64(value)
}

func (w *writer) writeOptional(name string, value *int64) {
	if value != nil {
		w.writeNumber(name, *value)
	}
}

func (w *writer) writeStringMap(name string, values map[string]string) {
	writeMap(w, name, values, w.writeString)
}

func writeMap[T any](w *writer, name string, values map[string]T, write func(T)) {
	w.writeKey(name)
	w.ObjStart()
	for i, key := range slices.Sorted(maps.Keys(values)) {
		if i > 0 {
			w.Comma()
		}
		w.FieldStart(key)
		write(values[key])
	}
	w.ObjEnd()
}

func writeList[T any](w *writer, name string, items []T, write func(T)) {
	w.writeKey(name)
	w.ArrStart()
	for i := range items {
		if i > 0 {
			w.Comma()
		}
		write(items[i])
	}
	w.ArrEnd()
}
