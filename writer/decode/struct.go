package decode

import (
	"bytes"
	stdjson "encoding/json"
	"fmt"
	"slices"
	"strconv"
	"strings"

	"github.com/apache/arrow-go/v18/arrow"
	"github.com/apache/arrow-go/v18/arrow/memory"
	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/writer/decode/json"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

// nestedBuilder builds structs, lists or maps.
type nestedBuilder interface {
	valueBuilder
	// cannot fail for a string
	appendJSON(scanner *json.Scanner) error
}

func (b *batchBuilder) newNestedBuilder(typ iceberg.NestedType, path string, profile *columnProfile) nestedBuilder {
	if _, ok := typ.(*iceberg.StructType); ok {
		return b.newStructBuilder(typ.Fields(), path, profile)
	}
	var items *columnProfile
	if profile != nil {
		items = profile.element
	}
	fields := typ.Fields()
	last := fields[len(fields)-1]
	entries := &listBuilder{
		builder: b,
		offsets: []int32{0},
		items:   b.newColumnBuilder(last, joinPath(path, last.Name), items),
	}
	entries.itemCells = entries.items.cellsPerValue
	if len(fields) == 2 {
		entries.keys = b.newColumnBuilder(fields[0], joinPath(path, fields[0].Name), nil)
		entries.itemCells += entries.keys.cellsPerValue
	}
	return entries
}

// appendJSONText adds a nested value that is written as JSON inside a cell or string.
func appendJSONText(into nestedBuilder, cell []byte) error {
	if textvalue.IsNullMarker(bytes.TrimSpace(cell)) {
		return errNullMarker
	}
	scanner := json.NewScanner(cell)
	if scanner.PeekKind() == json.Invalid {
		return fmt.Errorf("%s is not JSON", scalar.Quote(string(cell)))
	}
	if err := into.appendJSON(scanner); err != nil {
		return err
	}
	if !scanner.AtEnd() {
		return fmt.Errorf("%s has text after its JSON value", scalar.Quote(string(cell)))
	}
	return nil
}

// structBuilder builds the fields of a struct column, or of top-level rows.
type structBuilder struct {
	builder  *batchBuilder
	path     string
	fields   []iceberg.NestedField
	columns  []*columnBuilder
	keys     []string // each field's name in JSON, with its colon
	byName   map[string]int
	rowCount int
	// rowCells is one row's weight against batchCells.
	rowCells int
}

func (b *batchBuilder) newStructBuilder(
	fields []iceberg.NestedField, path string, profile *columnProfile,
) *structBuilder {
	r := &structBuilder{builder: b, path: path, fields: fields, columns: make([]*columnBuilder, len(fields))}
	for i, field := range fields {
		r.columns[i] = b.newColumnBuilder(field, joinPath(path, field.Name), profile.findChild(field.Name))
		r.rowCells += r.columns[i].cellsPerValue
		key, _ := stdjson.Marshal(field.Name) // a string
		r.keys = append(r.keys, string(key)+":")
	}
	return r
}

// findColumn returns the index of the column that matches name.
func (r *structBuilder) findColumn(name string) (int, error) {
	if index := findField(r.fields, name); index >= 0 {
		return index, nil
	}
	const maxListedNames = 30
	var names []string
	for _, field := range r.fields[:min(len(r.fields), maxListedNames)] {
		names = append(names, field.Name)
	}
	if len(r.fields) > maxListedNames {
		names = append(names, "…")
	}
	return -1, fault.New(fault.Invalid, "the table has no column %s (it has %s); add evolve=true to add it",
		scalar.Quote(joinPath(r.path, strings.TrimSpace(name))), strings.Join(names, ", "))
}

// bindNames returns each column's index in names, or -1 if the column uses its default. Empty names are ignored.
func (r *structBuilder) bindNames(names []string) ([]int, error) {
	sources := slices.Repeat([]int{-1}, len(r.columns))
	for source, name := range names {
		if name == "" {
			continue
		}
		index, err := r.findColumn(name)
		if err != nil {
			return nil, err
		}
		if sources[index] >= 0 {
			return nil, r.columns[index].newDuplicateError()
		}
		sources[index] = source
	}
	for index, c := range r.columns {
		if sources[index] < 0 && c.field.Required && c.defaultJSON == nil {
			return nil, fault.New(fault.Invalid,
				"the upload is missing the column %q, which is required and has no default", c.path)
		}
	}
	return sources, nil
}

func (c *columnBuilder) newDuplicateError() error {
	return fault.New(fault.Invalid, "the column %q appears twice (names are compared ignoring case and spaces)", c.path)
}

func (r *structBuilder) appendText(cell []byte) error { return appendJSONText(r, cell) }

func (r *structBuilder) appendJSON(scanner *json.Scanner) error {
	if scanner.PeekKind() != json.Object {
		return scanner.NewKindError("a JSON object")
	}
	appendedCount, done, err := r.appendLeadingFields(scanner)
	if err != nil {
		return err
	} else if done {
		return r.endRow(appendedCount)
	}
	next := appendedCount
	err = scanner.ReadMembers(func(key []byte) error {
		if next >= len(r.fields) || r.fields[next].Name != string(key) {
			var err error
			next, err = r.findKey(key)
			if err != nil {
				return err
			}
		}
		c := r.columns[next]
		if c.rowCount > r.rowCount {
			return c.newDuplicateError()
		}
		next, appendedCount = next+1, appendedCount+1
		return c.appendJSON(scanner)
	})
	if err != nil {
		return err
	}
	return r.endRow(appendedCount)
}

// appendLeadingFields enters an object and appends its members while they are in schema order, which is the common
// case. Their keys are compared as bytes and not parsed.
func (r *structBuilder) appendLeadingFields(scanner *json.Scanner) (appendedCount int, done bool, err error) {
	scanner.Accept('{')
	if scanner.Accept('}') {
		return 0, true, nil
	}
	for ; !done && err == nil && appendedCount < len(r.keys) && scanner.AcceptText(r.keys[appendedCount]); appendedCount++ {
		err = r.columns[appendedCount].appendJSON(scanner)
		if err == nil {
			done, err = scanner.EndMember()
		}
	}
	return appendedCount, done, err
}

func (r *structBuilder) findKey(key []byte) (int, error) {
	if index, ok := r.byName[string(key)]; ok {
		return index, nil
	}
	index, err := r.findColumn(string(key))
	if err == nil && r.builder.target.sampled &&
		!strings.EqualFold(r.fields[index].Name, strings.TrimSpace(string(key))) {
		return index, errSampleMismatch // a full profile makes "a-b" and "a_b" separate columns
	}
	if r.byName == nil {
		r.byName = map[string]int{}
	}
	if err == nil && len(r.byName) < 4*MaxColumns {
		r.byName[string(key)] = index
	}
	return index, err
}

// endRow completes a row in which some columns were filled, and gives the others their defaults.
func (r *structBuilder) endRow(appendedCount int) error {
	if appendedCount < len(r.columns) {
		for _, c := range r.columns {
			if c.rowCount == r.rowCount {
				if err := c.appendDefault(); err != nil {
					return err
				}
			}
		}
	}
	r.rowCount++
	return r.builder.addCells(r.rowCells)
}

// appendDefaultJSON appends a write default, in which struct fields are keyed by field id.
func (c *columnBuilder) appendDefaultJSON(scanner *json.Scanner) error {
	r, isStruct := c.nested.(*structBuilder)
	if !isStruct || scanner.PeekKind() != json.Object {
		return c.appendJSON(scanner)
	}
	err := scanner.ReadObject(func(id []byte) error {
		index := slices.IndexFunc(r.fields,
			func(field iceberg.NestedField) bool { return strconv.Itoa(field.ID) == string(id) })
		if index < 0 || r.columns[index].rowCount > r.rowCount {
			return scanner.Skip()
		}
		return r.columns[index].appendDefaultJSON(scanner)
	})
	if err != nil {
		return err
	}
	c.rowCount++
	return r.endRow(0)
}

func (r *structBuilder) appendPlaceholder() {
	for _, c := range r.columns {
		c.appendPlaceholder()
	}
	r.rowCount++
	r.builder.cells += r.rowCells
}

func (r *structBuilder) finish(typ arrow.DataType) (_ []*memory.Buffer, children []arrow.ArrayData) {
	for i, c := range r.columns {
		children = append(children, c.finish(typ.(*arrow.StructType).Field(i).Type))
	}
	r.rowCount = 0
	return nil, children
}
