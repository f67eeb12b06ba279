// Package reader answers queries on one table: it reads rows, in any order or in the table's sort
// order, explains what a filter skips, and lists files.
//
// A read sees one version of the table together with the rows that were inlined in that version. It
// reserves its memory before it decodes anything, and changes no table except by a flush for as-of.
package reader

import (
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/reader/scan"
)

// Reader is safe for concurrent use.
type Reader struct {
	Tables  *metadata.Catalog
	Planner *pruning.Planner
	Scanner *scan.Scanner
	Memory  *memory.Budget
	// SpillDir holds the sorts that do not fit in memory.
	SpillDir string
}
