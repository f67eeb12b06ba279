package runtimefilter

import (
	"fmt"

	"github.com/apache/iceberg-go"
)

// typeFamily is a class of types whose values compare exactly. Its numeric values are persisted in indexes.
type typeFamily byte

const (
	noFamily typeFamily = iota
	booleans
	exactNumbers
	floats
	times
	localInstants
	zonedInstants
	texts
	binaries
)

func (f typeFamily) String() string {
	return [...]string{"unsupported values", "booleans", "integers or decimals", "floats", "times of day",
		"dates or unzoned timestamps", "zoned timestamps", "strings", "bytes"}[f]
}

func (f typeFamily) hasBytes() bool { return f == texts || f == binaries }

func getTypeFamily(typ iceberg.Type) typeFamily {
	switch typ.(type) {
	case iceberg.BooleanType:
		return booleans
	case iceberg.Int32Type, iceberg.Int64Type, iceberg.DecimalType:
		return exactNumbers
	case iceberg.Float32Type, iceberg.Float64Type:
		return floats
	case iceberg.TimeType:
		return times
	case iceberg.DateType, iceberg.TimestampType, iceberg.TimestampNsType:
		return localInstants
	case iceberg.TimestampTzType, iceberg.TimestampTzNsType:
		return zonedInstants
	case iceberg.StringType:
		return texts
	case iceberg.BinaryType, iceberg.FixedType, iceberg.UUIDType:
		return binaries
	default:
		return noFamily
	}
}

// CheckKey returns an error if typ cannot be a key.
func CheckKey(typ iceberg.Type) error {
	if getTypeFamily(typ) == noFamily {
		return fmt.Errorf("a value of type %v cannot be a key", typ)
	}
	return nil
}

// CheckComparable returns an error if keys of type build cannot safely filter keys of type probe.
func CheckComparable(build, probe iceberg.Type) error {
	if err := CheckKey(build); err != nil {
		return err
	}
	// Some engines read a UUID as its text.
	_, buildUUID := build.(iceberg.UUIDType)
	_, probeUUID := probe.(iceberg.UUIDType)
	if getTypeFamily(build) != getTypeFamily(probe) || buildUUID != probeUUID {
		return fmt.Errorf("engines differ on how %v compares with %v", build, probe)
	}
	return nil
}
