package decode

import (
	"bytes"
	stdjson "encoding/json"
	"errors"
	"fmt"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/array"
	"github.com/apache/arrow-go/v18/arrow/bitutil"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/writer/decode/json"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

var (
	errRequired   = errors.New("the value is required, but is null or missing")
	errNullMarker = errors.New("null")
)

// columnError is a decoding error in one column.
type columnError struct {
	column string
	cause  error
	// inferredTimestamp is true if microsecond precision was inferred, not declared by the user.
	inferredTimestamp bool
}

func (e *columnError) Error() string { return fmt.Sprintf("column %q: %v", e.column, e.cause) }
func (e *columnError) Unwrap() error { return e.cause }

// valueBuilder accumulates a column's value buffers. The columnBuilder tracks validity.
type valueBuilder interface {
	// appendText parses cell and appends the value.
	appendText(cell []byte) error
	// appendPlaceholder appends the value slot of a null.
	appendPlaceholder()
	// finish returns a copy of the appended values and resets the builder.
	finish(typ arrow.DataType) (buffers []*memory.Buffer, children []arrow.ArrayData)
}

// columnBuilder builds the arrays of one field. It reuses its buffers between batches.
type columnBuilder struct {
	field    iceberg.NestedField
	path     string
	profile  *columnProfile
	values   valueBuilder
	nested   nestedBuilder // same object as values if the type is nested, else nil
	isString bool
	// rejectsStrings is true if a JSON string would contradict the type inferred from the sample.
	rejectsStrings bool
	defaultJSON    []byte // the write default as JSON, or nil
	format         textvalue.Format
	// cellsPerValue is one value's weight against batchCells. It exceeds 1 for long defaults and wide fixed types.
	cellsPerValue int

	rowCount int
	nullRows []int32
}

func (b *batchBuilder) newColumnBuilder(field iceberg.NestedField, path string, profile *columnProfile) *columnBuilder {
	c := &columnBuilder{
		field:    field,
		path:     path,
		profile:  profile,
		isString: field.Type == iceberg.PrimitiveTypes.String,
	}
	c.defaultJSON, c.format = encodeDefault(field), b.target.options.newValueFormat()
	c.cellsPerValue = 1 + len(c.defaultJSON)/bytesPerCell
	if typ, ok := field.Type.(iceberg.FixedType); ok {
		c.cellsPerValue += typ.Len() / bytesPerCell
	}
	if b.target.sampled && profile == nil { // list elements, if every sampled list was empty
		profile = &columnProfile{}
	}
	fromSample := b.target.sampled && profile.fixedType() == nil
	c.rejectsStrings = fromSample && !c.isString && profile.Kinds&(textvalue.DateKinds|textvalue.KindTime) == 0
	if typ, ok := field.Type.(iceberg.NestedType); ok {
		c.nested = b.newNestedBuilder(typ, path, profile)
		c.values = c.nested
		return c
	}
	if fromSample {
		c.values = newSampledBuilder(field.Type, profile, &c.format)
		return c
	}
	if profile != nil && !b.target.sampled {
		c.format.DecimalSeparator = profile.decimalSeparator
		if !c.format.ExplicitDateOrder {
			c.format.DateOrder = profile.dateOrder
		}
	}
	c.values = newPrimitiveBuilder(field.Type, &c.format)
	return c
}

// encodeDefault returns a field's write default as JSON, or nil. A primitive is written in its canonical form, which
// parses identically under all upload options.
func encodeDefault(field iceberg.NestedField) []byte {
	if field.WriteDefault == nil {
		return nil
	}
	if literal, err := scalar.FromDefault(field.Type, field.WriteDefault); err == nil {
		return scalar.ToJSON(field.Type, literal)
	}
	text, _ := stdjson.Marshal(field.WriteDefault) // cannot fail: the value was decoded from JSON
	return text
}

func (c *columnBuilder) wrapError(cause error) error {
	if _, wrapped := errors.AsType[*columnError](cause); wrapped {
		return cause
	}
	inferred := c.profile != nil && c.profile.existing == nil && c.profile.Kinds&textvalue.KindNanos != 0
	return &columnError{column: c.path, cause: cause, inferredTimestamp: inferred}
}

func (c *columnBuilder) appendText(cell []byte) error {
	if err := c.values.appendText(cell); err != nil {
		return c.handleParseError(cell, err)
	}
	c.rowCount++
	return nil
}

func (c *columnBuilder) handleParseError(cell []byte, err error) error {
	switch {
	case err == errNullMarker:
		return c.appendNull()
	case c.nested != nil:
		return c.wrapError(err)
	case err == textvalue.ErrDateOrder || err == textvalue.ErrDecimalSeparator || err == textvalue.ErrTwoDigitYear:
		return c.wrapError(fmt.Errorf("%s is ambiguous: %w", scalar.Quote(string(cell)), err))
	}
	return c.wrapError(scalar.NewInvalidError(c.field.Type, string(cell), err))
}

func (c *columnBuilder) appendNull() error {
	if c.field.Required {
		return c.wrapError(errRequired)
	}
	c.appendPlaceholder()
	return nil
}

// appendPlaceholder appends a null without checking that the field is optional, as a null parent struct requires.
func (c *columnBuilder) appendPlaceholder() {
	if !c.field.Required {
		c.nullRows = append(c.nullRows, int32(c.rowCount))
	}
	c.values.appendPlaceholder()
	c.rowCount++
}

// appendDefault appends the write default, or null, for a row that omits the column.
func (c *columnBuilder) appendDefault() error {
	if c.defaultJSON == nil {
		return c.appendNull()
	}
	return c.appendDefaultJSON(json.NewScanner(c.defaultJSON))
}

// appendJSON appends the scanner's next value. A string column stores a non-string value as its JSON text.
func (c *columnBuilder) appendJSON(scanner *json.Scanner) error {
	var cell []byte
	var err error
	switch kind := scanner.PeekKind(); {
	case kind == json.String:
		cell, err = scanner.ReadString()
		if c.rejectsStrings && !textvalue.IsNullMarker(cell) {
			return c.wrapError(errSampleMismatch)
		}
	case kind == json.Null:
		if err := scanner.Skip(); err != nil {
			return err
		}
		return c.appendNull()
	case c.nested != nil:
		if err := c.nested.appendJSON(scanner); err != nil {
			return c.wrapError(err)
		}
		c.rowCount++
		return nil
	default:
		cell, err = scanner.ReadRaw()
	}
	if err != nil {
		return err
	}
	return c.appendText(cell)
}

func (c *columnBuilder) finish(typ arrow.DataType) arrow.ArrayData {
	var validity *memory.Buffer
	if len(c.nullRows) > 0 {
		bits := bytes.Repeat([]byte{0xff}, (c.rowCount+7)/8)
		for _, row := range c.nullRows {
			bitutil.ClearBit(bits, int(row))
		}
		validity = memory.NewBufferBytes(bits)
	}
	buffers, children := c.values.finish(typ)
	data := array.NewData(typ, c.rowCount, append([]*memory.Buffer{validity}, buffers...), children, len(c.nullRows), 0)
	c.rowCount, c.nullRows = 0, c.nullRows[:0]
	return data
}
