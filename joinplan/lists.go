package joinplan

import (
	"bytes"
	"encoding/json"

	"github.com/go-faster/jx"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// KeyList is a JSON array that is stored unparsed, because a slice of short keys uses many times more memory.
type KeyList struct {
	text   []byte
	length int64
}

// UnmarshalJSON implements json.Unmarshaler.
func (l *KeyList) UnmarshalJSON(data []byte) error {
	if data[0] != '[' {
		return fault.New(fault.Invalid, `"keys" must be an array`)
	}
	*l = KeyList{text: bytes.Clone(data)}
	return jx.DecodeBytes(data).Arr(func(d *jx.Decoder) error {
		l.length++
		return d.Skip()
	})
}

// forEach calls yield with the JSON text of each key, until yield returns false.
func (l *KeyList) forEach(yield func(raw []byte) bool) error {
	decoder := jx.DecodeBytes(l.text)
	keys, err := decoder.ArrIter()
	if err != nil {
		return err
	}
	for keys.Next() {
		if raw, err := decoder.Raw(); err != nil || !yield(bytes.TrimSpace(raw)) {
			return err
		}
	}
	return keys.Err()
}

const maxBlobs = 10_000

// Blobs are partial filters, in base64.
type Blobs [][]byte

// UnmarshalJSON implements json.Unmarshaler.
func (b *Blobs) UnmarshalJSON(data []byte) error {
	if bytes.Count(data, []byte(",")) >= maxBlobs {
		return fault.New(fault.Invalid, "a plan unites at most %d filters; unite some beforehand", maxBlobs)
	}
	return json.Unmarshal(data, (*[][]byte)(b))
}
