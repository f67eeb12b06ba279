// Package retention expires snapshots and deletes orphan files.
//
// Expiry only commits; cleanup only deletes. Cleanup is conservative: it deletes a file only if no table references it,
// this table has not referenced it within the age limit, and there is no sign that it belongs to another table. It
// deletes nothing if any manifest of a retained snapshot cannot be read.
package retention

import (
	"context"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/joinplan"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/lease"
	"github.com/restcatalog/restcatalog/metadata/manifest"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
	"github.com/restcatalog/restcatalog/pruning/keyindex"
)

// Collector expires and cleans up tables. It is safe for concurrent use, on any number of servers.
type Collector struct {
	DB        *db.DB
	Catalog   *metadata.Catalog
	Manifests *manifest.Cache
	Leases    *lease.Manager
	Budget    *memory.Budget
}

// Pins are files that must be retained although no snapshot of their table references them.
type Pins struct {
	// Directories are retained with all their contents.
	Directories []string
	// ManifestLists are retained with all the files that they reference.
	ManifestLists []string
	// SideFiles, if set, returns the files whose lifetime is that of a data file.
	SideFiles func(dataPath string) []string
	// SideDirectory holds only side files, so no engine can be about to commit one in it.
	SideDirectory string
}

// listPins returns the files that a table's join plans and key indexes need.
func (c *Collector) listPins(ctx context.Context, table *metadata.Table) (Pins, error) {
	pins := Pins{
		// Join plans remove their own files.
		Directories:   []string{storage.Join(table.Location, joinplan.Directory)},
		SideDirectory: storage.Join(table.Location, keyindex.Directory),
		SideFiles:     keyindex.New(table.FS, table.Location, table.CurrentSchema(), table.Properties).Paths,
	}
	var err error
	pins.ManifestLists, err = joinplan.ListPinnedManifestLists(ctx, c.DB, table.UUID)
	return pins, err
}

// IsGCEnabled reports whether a table lets its snapshots and files be removed.
func IsGCEnabled(table *tablemeta.Metadata) bool {
	return table.GetBoolProperty(tablemeta.PropGCEnabled, true)
}

// RequireGCEnabled returns a fault.Conflict unless Enabled.
func RequireGCEnabled(table *metadata.Table) error {
	if !IsGCEnabled(table.Metadata) {
		return fault.New(fault.Conflict,
			"table %s sets gc.enabled to false, since its files may belong to another table too", table.Ident)
	}
	return nil
}
