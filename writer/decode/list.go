package decode

import (
	"errors"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/writer/decode/json"
)

// listBuilder builds lists, or maps if keys is not nil.
type listBuilder struct {
	builder *batchBuilder
	offsets []int32
	keys    *columnBuilder
	items   *columnBuilder
	// itemCells is the weight of one item and its key against batchCells.
	itemCells  int
	keyChecker duplicateKeyChecker
}

func (l *listBuilder) appendText(cell []byte) error { return appendJSONText(l, cell) }

func (l *listBuilder) appendJSON(scanner *json.Scanner) (err error) {
	switch kind := scanner.PeekKind(); {
	case kind == json.Array && l.keys == nil:
		err = l.appendElements(scanner, l.items)
	case l.keys == nil:
		return scanner.NewKindError("a JSON array")
	case kind == json.Array:
		err = scanner.ReadArray(func() error { return l.appendEntry(scanner) })
	case kind == json.Object:
		err = l.appendObject(scanner)
	default:
		return scanner.NewKindError("a JSON object")
	}
	if err != nil {
		return err
	}
	return l.endValue()
}

// endValue completes the list or map whose items were just appended.
func (l *listBuilder) endValue() error {
	if l.keys != nil {
		if keys, isPrimitive := l.keys.values.(interface{ valueBytes(row int) []byte }); isPrimitive {
			firstRow := int(l.offsets[len(l.offsets)-1])
			if key, found := l.keyChecker.findDuplicate(keys.valueBytes, firstRow, l.keys.rowCount); found {
				return newDuplicateKeyError(l.keys.field.Type, key)
			}
		}
	}
	l.appendPlaceholder()
	return nil
}

func (l *listBuilder) appendElements(scanner *json.Scanner, into *columnBuilder) error {
	return scanner.ReadArray(func() error {
		if err := into.appendJSON(scanner); err != nil {
			return err
		}
		return l.builder.addCells(into.cellsPerValue)
	})
}

var errMapSyntax = errors.New(`a map must be an object, {"keys": […], "values": […]}, ` +
	`or an array of [key, value] or {"key", "value"}`)

// appendObject adds a map written as a JSON object, or in Iceberg's form with two lists.
func (l *listBuilder) appendObject(scanner *json.Scanner) error {
	// In a map from strings to lists, "keys" and "values" are ordinary keys.
	_, listValues := l.items.field.Type.(*iceberg.ListType)
	keyValueArrays := (!l.keys.isString || !listValues) && hasKeyValueArrays(*scanner)
	err := scanner.ReadObject(func(key []byte) error {
		switch {
		case keyValueArrays && string(key) == "keys":
			return l.appendElements(scanner, l.keys)
		case keyValueArrays:
			return l.appendElements(scanner, l.items)
		}
		if err := l.keys.appendText(key); err != nil {
			return err
		}
		if err := l.items.appendJSON(scanner); err != nil {
			return err
		}
		return l.builder.addCells(l.itemCells)
	})
	if err == nil && l.keys.rowCount != l.items.rowCount {
		return errMapSyntax
	}
	return err
}

// hasKeyValueArrays reports, without consuming input, whether the next object is exactly {"keys": […], "values": […]}.
func hasKeyValueArrays(scanner json.Scanner) bool {
	lists := 0
	err := scanner.ReadObject(func(key []byte) error {
		if (string(key) != "keys" && string(key) != "values") || scanner.PeekKind() != json.Array {
			return errMapSyntax
		}
		lists++
		return scanner.Skip()
	})
	return err == nil && lists == 2
}

// appendEntry adds one [key, value] or {"key": …, "value": …}.
func (l *listBuilder) appendEntry(scanner *json.Scanner) (err error) {
	before := l.keys.rowCount
	if scanner.PeekKind() == json.Array {
		err = scanner.ReadArray(func() error {
			if l.keys.rowCount == before {
				return l.keys.appendJSON(scanner)
			}
			return l.items.appendJSON(scanner)
		})
	} else {
		err = scanner.ReadObject(func(name []byte) error {
			switch string(name) {
			case "key":
				return l.keys.appendJSON(scanner)
			case "value":
				return l.items.appendJSON(scanner)
			}
			return errMapSyntax
		})
	}
	if err != nil {
		return err
	}
	if l.keys.rowCount != before+1 || l.items.rowCount != before+1 {
		return errMapSyntax
	}
	return l.builder.addCells(l.itemCells)
}

func (l *listBuilder) appendPlaceholder() { l.offsets = append(l.offsets, int32(l.items.rowCount)) }

func (l *listBuilder) finish(typ arrow.DataType) ([]*memory.Buffer, []arrow.ArrayData) {
	buffers := []*memory.Buffer{copyToBuffer(l.offsets)}
	l.offsets = l.offsets[:1]
	entries, isMap := typ.(*arrow.MapType)
	if !isMap {
		return buffers, []arrow.ArrayData{l.items.finish(typ.(*arrow.ListType).Elem())}
	}
	pairs := []arrow.ArrayData{l.keys.finish(entries.KeyType()), l.items.finish(entries.ItemType())}
	return buffers, []arrow.ArrayData{array.NewData(entries.Elem(), pairs[0].Len(), []*memory.Buffer{nil}, pairs, 0, 0)}
}
