package sortorder

import (
	"math"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/go-faster/jx"

	"github.com/restcatalog/restcatalog/internal/column"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/internal/transform"
)

var castAliases = map[string]string{
	"text": "", "string": "", "varchar": "",
	"bigint": "long", "int": "long", "integer": "long", "smallint": "long", "int4": "long", "int8": "long",
	"float": "double", "real": "double", "numeric": "double", "decimal": "double", "float8": "double",
	"bool": "boolean", "timestamptz": "timestamp",
}

// integerCasts convert an attribute's text to an int64 with the same ordering as the target type.
var integerCasts = map[string]func(text []byte) (int64, bool){
	"long": func(text []byte) (int64, bool) {
		if value, err := scalar.ParseInt(text); err == nil {
			return value, true
		}
		value, err := scalar.ParseFloat(text, 64)
		return int64(math.Round(value)), err == nil && math.Abs(value) < 1<<63
	},
	"double": func(text []byte) (int64, bool) {
		value, err := scalar.ParseFloat(text, 64)
		return column.OrderedFloat(value), err == nil
	},
	"boolean": func(text []byte) (int64, bool) {
		index := slices.Index([]string{"false", "true"}, string(text))
		return int64(index), index >= 0
	},
	"date": func(text []byte) (int64, bool) {
		micros, ok := parseMicros(text)
		return transform.FloorDiv(micros, transform.MicrosPerDay), ok
	},
	"timestamp": parseMicros,
}

func parseMicros(text []byte) (int64, bool) {
	timestamp, err := scalar.ParseTimestamp(text)
	if err != nil {
		return 0, false
	}
	timestamp.Nanos -= timestamp.Nanos % 1000
	micros, err := timestamp.Micros()
	return micros, err == nil
}

func (e *Expression) checkAttribute() error {
	if len(e.Path) == 0 {
		return fault.New(fault.Invalid, "a JSON attribute needs a path, as in payload->>'user'")
	}
	if slices.ContainsFunc(e.Path, func(step string) bool { return strings.HasPrefix(step, "$.") }) {
		return fault.New(fault.Invalid, `a step of a JSON path cannot start with "$."`)
	}
	if e.Cast != "" && integerCasts[e.Cast] == nil {
		return fault.New(fault.Invalid,
			"cannot cast to %q; the types are text, bigint, double, boolean, date and timestamp", e.Cast)
	}
	return nil
}

// extractAttribute returns the attribute of each document. The result is null if the JSON is invalid before the
// attribute, or the attribute is missing, null or cannot be cast.
func (e *Expression) extractAttribute(documents arrow.Array) arrow.Array {
	indexes := make([]int, len(e.Path))
	for i, step := range e.Path {
		var err error
		indexes[i], err = strconv.Atoi(step)
		if err != nil {
			indexes[i] = -1
		}
	}
	var decoder jx.Decoder
	find := func(document []byte) ([]byte, bool) {
		decoder.ResetBytes(document)
		for i, step := range e.Path {
			if !seekChild(&decoder, step, indexes[i]) {
				return nil, false
			}
		}
		return readValueText(&decoder)
	}
	if cast := integerCasts[e.Cast]; cast != nil {
		return column.MapBytesTo(arrow.PrimitiveTypes.Int64, documents, func(document []byte) (int64, bool) {
			if text, ok := find(document); ok {
				return cast(text)
			}
			return 0, false
		})
	}
	return column.MapBytes(documents, func(dst, document []byte) ([]byte, bool) {
		text, ok := find(document)
		return append(dst, text...), ok
	})
}

// seekChild advances decoder to the first object member called name, or to the array element at index.
func seekChild(decoder *jx.Decoder, name string, index int) bool {
	switch decoder.Next() {
	case jx.Object:
		for members, err := decoder.ObjIter(); err == nil && members.Next(); err = decoder.Skip() {
			if string(members.Key()) == name {
				return true
			}
		}
	case jx.Array:
		for elements, err := decoder.ArrIter(); err == nil && index >= 0 && elements.Next(); err = decoder.Skip() {
			index--
			if index < 0 {
				return true
			}
		}
	}
	return false
}

func readValueText(decoder *jx.Decoder) (text []byte, ok bool) {
	var err error
	switch decoder.Next() {
	case jx.Null:
		return nil, false
	case jx.String:
		text, err = decoder.StrBytes()
	default:
		text, err = decoder.Raw()
	}
	if err != nil {
		return nil, false
	}
	return text, true
}
