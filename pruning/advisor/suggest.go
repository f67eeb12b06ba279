package advisor

import (
	"cmp"
	"context"
	"fmt"
	"slices"
	"strings"

	"github.com/restcatalog/restcatalog/internal/filter"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/sortorder"
)

const (
	maxColumnsShown = 16
	// A column gets a suggestion after minScans scans, if they read more than half of the files, and at least two files
	// each on average.
	minScans = 3
)

// Summary describes a table's recent filters, with the resulting suggestions.
type Summary struct {
	Columns     []Column     `json:"filtered-columns"` // the most filtered first
	Suggestions []Suggestion `json:"suggestions"`
}

// Column holds the totals of the scans whose filter referenced one column.
type Column struct {
	Name          string `json:"column"`
	Scans         int64  `json:"scans"`
	EqualityScans int64  `json:"equality-scans"`
	FilesKept     int64  `json:"files-kept"`
	FilesSkipped  int64  `json:"files-skipped"`

	fieldID int
}

func (c Column) prunesPoorly() bool {
	return c.Scans >= minScans && c.FilesKept > c.FilesSkipped && c.FilesKept >= 2*c.Scans
}

// The kinds of Suggestion.
const (
	SortOrder = "sort-order" // Value is an order's text
	KeyIndex  = "key-index"  // Value is a new value for the index property
	Compact   = "compact"    // the sort order matches the filters, but the files overlap
)

// Suggestion is one change that would let more files be skipped.
type Suggestion struct {
	Kind   string `json:"kind"`
	Column string `json:"column"`
	Value  string `json:"value,omitempty"`
	Reason string `json:"reason"`
}

// Summary returns the advice for a table. Dropped columns are left out.
func (r *Recorder) Summary(ctx context.Context, table *metadata.Table) (*Summary, error) {
	byField, err := r.loadScanCounts(ctx, table.UUID)
	if err != nil {
		return nil, err
	}
	columns := []Column{}
	for _, term := range filter.Terms(table.CurrentSchema()) {
		if u := byField[term.FieldID]; u.scans > 0 {
			columns = append(columns, Column{term.Name, u.scans, u.equality, u.kept, u.skipped, term.FieldID})
		}
	}
	slices.SortStableFunc(columns, func(a, b Column) int { return cmp.Compare(b.Scans, a.Scans) })
	columns = columns[:min(len(columns), maxColumnsShown)]
	return &Summary{Columns: columns, Suggestions: buildSuggestions(table.Metadata, columns)}, nil
}

// buildSuggestions suggests sorting by the most frequently filtered column that prunes poorly, unless the current
// leading sort key is filtered about as often. For other columns it suggests a key index if most filters are
// equalities, and otherwise a z-order.
func buildSuggestions(table *tablemeta.Metadata, columns []Column) []Suggestion {
	suggestions := []Suggestion{}
	order, err := table.Order()
	if err != nil {
		return suggestions
	}
	var leading []int
	if order.IsSorted() {
		leading = order.Fields()[0].SourceIDs()
	}
	var leadingColumn *Column // the most frequently filtered column of the leading sort key
	if i := slices.IndexFunc(columns, func(c Column) bool { return slices.Contains(leading, c.fieldID) }); i >= 0 {
		leadingColumn = &columns[i]
	}
	orderSuggested := false
	for _, c := range columns {
		if !c.prunesPoorly() || len(table.DefaultSpec().FieldsBySourceID(c.fieldID)) > 0 {
			continue
		}
		s := Suggestion{Column: c.Name, Reason: fmt.Sprintf("%d scans filtered on %s and still read %d%% of the files",
			c.Scans, c.Name, 100*c.FilesKept/(c.FilesKept+c.FilesSkipped))}
		switch {
		case slices.Contains(leading, c.fieldID):
			s.Kind, s.Reason = Compact, s.Reason+"; the table is sorted by it, so compaction helps if its files overlap"
		case !orderSuggested && (leadingColumn == nil || c.Scans > 2*leadingColumn.Scans):
			s.Kind, s.Value = SortOrder, formatSortOrder(table, sortorder.Column(c.Name))
		case 2*c.EqualityScans >= c.Scans:
			s.Kind, s.Value = KeyIndex, withIndex(table, c)
		case !orderSuggested:
			s.Kind, s.Value = SortOrder, formatSortOrder(table, sortorder.ZOrder(leadingColumn.Name, c.Name))
		}
		if s.Kind == Compact || s.Value != "" {
			suggestions = append(suggestions, s)
			orderSuggested = orderSuggested || s.Kind == SortOrder
		}
	}
	return suggestions
}

// formatSortOrder returns the text of an ascending order on term, or "" if that order is invalid for the table.
func formatSortOrder(table *tablemeta.Metadata, term sortorder.Term) string {
	order, err := sortorder.NewBuilder(table.CurrentSchema()).AscTerm(term).Build()
	if err != nil {
		return ""
	}
	return order.String()
}

// withIndex returns the index property with the column added, or "" if it is
// already indexed or cannot be.
func withIndex(table *tablemeta.Metadata, c Column) string {
	indexed, _ := tablemeta.IndexColumns(table.CurrentSchema(), table.Properties) // omits columns that no longer exist
	var names []string
	for _, term := range indexed {
		if term.FieldID == c.fieldID {
			return ""
		}
		names = append(names, term.Name)
	}
	value := strings.Join(append(names, c.Name), ",")
	properties := map[string]string{tablemeta.PropIndexColumns: value}
	if _, err := tablemeta.IndexColumns(table.CurrentSchema(), properties); err != nil {
		return ""
	}
	return value
}
