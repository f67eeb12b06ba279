package decode

import (
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
	"github.com/restcatalog/restcatalog/writer/decode/textvalue"
)

// columnProfile describes the values observed in one column. The root profile describes whole rows.
type columnProfile struct {
	name string
	// existing is the column's type in the table, and nil for a new column.
	existing iceberg.Type
	// declared is a new column's type, if the user or a typed file gives it.
	declared iceberg.Type
	textvalue.TypeStats
	// decimalSeparator and dateOrder are set by resolveFormats.
	decimalSeparator byte
	dateOrder        textvalue.DateOrder

	children []*columnProfile // struct fields, in order of first appearance
	byName   map[string]*columnProfile
	element  *columnProfile // the items of lists, or the values of maps

	depth  int
	shared *profileState
}

// profileState is shared by all profiles under one root.
type profileState struct {
	types          map[string]iceberg.Type
	newColumnCount int
}

func newRootProfile(existing *iceberg.Schema, types map[string]iceberg.Type) *columnProfile {
	root := &columnProfile{shared: &profileState{types: types}}
	if existing != nil {
		root.existing = new(existing.AsStruct())
	}
	return root
}

// cloneEmpty returns a root with the same configuration and no observations.
func (p *columnProfile) cloneEmpty() *columnProfile {
	return &columnProfile{existing: p.existing, shared: &profileState{types: p.shared.types}}
}

// fixedType returns the column's type if values cannot change it.
func (p *columnProfile) fixedType() iceberg.Type {
	if p.existing != nil {
		return p.existing
	}
	return p.declared
}

// isText reports whether the column is a string whatever its other values are.
func (p *columnProfile) isText() bool {
	if fixed := p.fixedType(); fixed != nil {
		return fixed == iceberg.PrimitiveTypes.String
	}
	return p.Kinds&textvalue.KindText != 0
}

// ensureChild returns the profile of a struct field, and creates it if necessary. Names that differ only in case are
// one column, because most engines are case-insensitive.
func (p *columnProfile) ensureChild(name string) (*columnProfile, error) {
	if child := p.byName[name]; child != nil {
		return child, nil
	}
	child := &columnProfile{name: strings.TrimSpace(name), depth: p.depth + 1, shared: p.shared}
	key := "\x00new " + strings.ToLower(child.name)
	if existing, ok := p.existing.(*iceberg.StructType); ok {
		if index := findField(existing.FieldList, name); index >= 0 {
			child.name, child.existing = existing.FieldList[index].Name, existing.FieldList[index].Type
			key = "\x00old " + child.name
		}
	}
	if p.byName == nil {
		p.byName = map[string]*columnProfile{}
	}
	if known := p.byName[key]; known != nil {
		p.cacheName(name, known)
		return known, nil
	}
	if child.name == "" {
		return nil, fault.New(fault.Invalid, "a column has no name")
	}
	if err := child.checkLimits(); err != nil {
		return nil, err
	}
	for column, declared := range p.shared.types {
		if p.depth == 0 && textvalue.FoldName(column) == textvalue.FoldName(name) {
			child.declared = declared
		}
	}
	p.children, p.byName[key] = append(p.children, child), child
	p.cacheName(name, child)
	return child, nil
}

func (p *columnProfile) cacheName(name string, child *columnProfile) {
	if len(p.byName) < 4*MaxColumns {
		p.byName[name] = child
	}
}

// ensureElement returns the profile of a list's elements or a map's values, and creates it if necessary.
func (p *columnProfile) ensureElement() (*columnProfile, error) {
	if p.element != nil {
		return p.element, nil
	}
	p.element = &columnProfile{name: "element", depth: p.depth + 1, shared: p.shared}
	switch existing := p.existing.(type) {
	case *iceberg.ListType:
		p.element.existing = existing.Element
	case *iceberg.MapType:
		p.element.existing = existing.ValueType
	}
	return p.element, p.element.checkLimits()
}

func (p *columnProfile) checkLimits() error {
	if p.existing != nil {
		return nil
	}
	const hint = "keep a column of free-form JSON as text with types=COLUMN:string"
	if p.depth > MaxDepth {
		return fault.New(fault.TooLarge, "values nest deeper than the limit of %d levels; %s", MaxDepth, hint)
	}
	p.shared.newColumnCount++
	if p.shared.newColumnCount > MaxColumns {
		return fault.New(fault.TooLarge, "with %s there are more columns than the limit of %d; %s",
			scalar.Quote(p.name), MaxColumns, hint)
	}
	return nil
}

// mergeProfile merges other, the profile of subsequent rows, into p.
func (p *columnProfile) mergeProfile(other *columnProfile) error {
	p.Merge(other.TypeStats)
	for _, otherChild := range other.children {
		child, err := p.ensureChild(otherChild.name)
		if err == nil {
			err = child.mergeProfile(otherChild)
		}
		if err != nil {
			return err
		}
	}
	if other.element == nil {
		return nil
	}
	child, err := p.ensureElement()
	if err != nil {
		return err
	}
	return child.mergeProfile(other.element)
}

// findChild returns the profile of a field, or nil. p may be nil.
func (p *columnProfile) findChild(name string) *columnProfile {
	if p == nil {
		return nil
	}
	if child := p.byName["\x00old "+name]; child != nil {
		return child
	}
	return p.byName["\x00new "+strings.ToLower(name)]
}

func (p *columnProfile) walk(visit func(*columnProfile)) {
	visit(p)
	for _, child := range p.children {
		child.walk(visit)
	}
	if p.element != nil {
		p.element.walk(visit)
	}
}

// resolveFormats sets each column's decimal separator and date order from its own values, or else from the file's other
// columns. In a comma-delimited file, values such as "1,2" in a new column may be lists, so they do not determine the
// separator.
func (p *columnProfile) resolveFormats(format textvalue.Format, commaDelimited bool) {
	var fileStats textvalue.TypeStats
	p.walk(func(column *columnProfile) {
		if column.HasOnly(textvalue.NumberKinds) || column.HasOnly(textvalue.DateKinds) {
			fileStats.Kinds |= column.Kinds
		}
	})
	p.walk(func(column *columnProfile) {
		numberStats, dateStats := fileStats, fileStats
		if column.Kinds&(textvalue.KindPoint|textvalue.KindComma) != 0 {
			numberStats = column.TypeStats
		}
		if column.Kinds&(textvalue.KindDayFirst|textvalue.KindMonthFirst) != 0 {
			dateStats = column.TypeStats
		}
		column.decimalSeparator, column.dateOrder = numberStats.InferDecimalSeparator(), dateStats.InferDateOrder()
		mayBeList := commaDelimited && column.fixedType() == nil
		hasComma := column.Kinds&(textvalue.KindComma|textvalue.KindAmbiguousComma) != 0
		if column.decimalSeparator == ',' && (mayBeList || (!hasComma && !format.PointMayGroup)) {
			column.decimalSeparator = 0
		}
		if format.DecimalSeparator != 0 {
			column.decimalSeparator = format.DecimalSeparator
		}
	})
}

// findField returns the index of the field that matches name, or -1. An exact match takes precedence; a folded match
// must be unique.
func findField(fields []iceberg.NestedField, name string) int {
	hasName := func(field iceberg.NestedField) bool { return field.Name == name }
	if index := slices.IndexFunc(fields, hasName); index >= 0 {
		return index
	}
	found, folded := -1, textvalue.FoldName(name)
	for index, field := range fields {
		if textvalue.FoldName(field.Name) == folded {
			if found >= 0 {
				return -1
			}
			found = index
		}
	}
	return found
}
