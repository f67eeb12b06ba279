package filter

import (
	"cmp"
	"slices"
	"strings"

	"github.com/apache/iceberg-go"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/scalar"
)

const maxSuggestions = 8

// Terms returns every column and every field nested only in structs, in schema order. A field inside a list or map has
// no single value per row.
func Terms(schema *iceberg.Schema) []Term { return appendTerms(nil, "", schema.Fields()) }

func appendTerms(terms []Term, prefix string, fields []iceberg.NestedField) []Term {
	for _, field := range fields {
		terms = append(terms, Term{FieldID: field.ID, Name: prefix + field.Name, Type: field.Type})
		if nested, ok := field.Type.(*iceberg.StructType); ok {
			terms = appendTerms(terms, prefix+field.Name+".", nested.FieldList)
		}
	}
	return terms
}

// Resolve finds a column by its dotted name: exactly, or else ignoring case if
// only one matches. The fault.Invalid for an unknown name lists near matches.
func Resolve(schema *iceberg.Schema, name string) (Term, error) {
	return Lookup(Terms(schema), name, false)
}

// Lookup is Resolve among the given terms.
func Lookup(terms []Term, name string, caseSensitive bool) (Term, error) {
	var folded []Term
	for _, term := range terms {
		if term.Name == name {
			return term, nil
		}
		if !caseSensitive && strings.EqualFold(term.Name, name) {
			folded = append(folded, term)
		}
	}
	switch len(folded) {
	case 0:
		return Term{}, newUnknownColumnError(terms, name)
	case 1:
		return folded[0], nil
	}
	return Term{}, fault.New(fault.Invalid, "column %s is ambiguous: it could be %s", scalar.Quote(name),
		listNames(folded))
}

func newUnknownColumnError(terms []Term, name string) error {
	quoted := scalar.Quote(name)
	distances := map[int]int{}
	var similar []Term
	requested := strings.ToLower(name)
	for _, term := range terms {
		switch term.Type.(type) {
		case *iceberg.ListType, *iceberg.MapType:
			if strings.HasPrefix(name, term.Name+".") {
				return fault.New(fault.Invalid, "column %s is inside a list or map, so it has no single value per row",
					quoted)
			}
		}
		candidate := strings.ToLower(term.Name)
		distance := editDistance(requested, candidate)
		if distance <= max(len(requested)/3, 1) || (len(requested) > 1 && strings.Contains(candidate, requested)) {
			distances[term.FieldID] = distance
			similar = append(similar, term)
		}
	}
	if len(similar) == 0 {
		return fault.New(fault.Invalid, "unknown column %s; the table has %s", quoted, listNames(terms))
	}
	slices.SortStableFunc(similar,
		func(a, b Term) int { return cmp.Compare(distances[a.FieldID], distances[b.FieldID]) })
	return fault.New(fault.Invalid, "unknown column %s; did you mean %s?", quoted, listNames(similar))
}

func listNames(terms []Term) string {
	var names []string
	for _, term := range terms[:min(len(terms), maxSuggestions)] {
		names = append(names, scalar.Quote(term.Name))
	}
	if len(terms) > maxSuggestions {
		names = append(names, "…")
	}
	return strings.Join(names, ", ")
}

// editDistance counts insertions, deletions, substitutions and swaps of
// neighbours, over the first 64 bytes.
func editDistance(a, b string) int {
	const maxBytes = 64
	a, b = a[:min(len(a), maxBytes)], b[:min(len(b), maxBytes)]
	var older, previous, row [maxBytes + 1]int
	for j := range previous {
		previous[j] = j
	}
	for i := 1; i <= len(a); i++ {
		row[0] = i
		for j := 1; j <= len(b); j++ {
			row[j] = 1 + min(previous[j], row[j-1], previous[j-1])
			if a[i-1] == b[j-1] {
				row[j] = previous[j-1]
			} else if i > 1 && j > 1 && a[i-1] == b[j-2] && a[i-2] == b[j-1] {
				row[j] = min(row[j], older[j-2]+1)
			}
		}
		older, previous = previous, row
	}
	return previous[len(b)]
}

// checkOperator returns an error if the term's type does not support op.
func checkOperator(op Op, term Term) error {
	t := term.valueType()
	if !term.IsOrdered() {
		return fault.New(fault.Invalid, "column %s is a %s, which can only be tested for null", scalar.Quote(term.Name),
			t.Type())
	}
	prefixable := t.Equals(iceberg.PrimitiveTypes.String) || t.Equals(iceberg.PrimitiveTypes.Binary)
	if (op == StartsWith || op == NotStartsWith) && !prefixable {
		return fault.New(fault.Invalid, "column %s has type %s, and only a string or binary has a prefix",
			scalar.Quote(term.Name), t)
	}
	return nil
}

func checkNaNTest(term Term) error {
	if t := term.valueType(); getDomain(t) != floats {
		return fault.New(fault.Invalid, "column %s has type %s, and only a float or double can be NaN",
			scalar.Quote(term.Name), t)
	}
	return nil
}
