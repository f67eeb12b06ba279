package metadata

import (
	"context"
	"errors"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// Package joinplan creates, stores and deletes join plans. Only the load of a plan's temporary table is here, because
// every load by name goes through the Catalog.

// BuildJoinMetadataPath returns the path of the metadata file of a join plan's temporary table.
func BuildJoinMetadataPath(directory, planID string) string {
	return storage.Join(directory, "00000-"+planID+".metadata.json")
}

// loadJoinTable loads a plan's temporary table. The source table must still have the name that it had when the plan
// was created, because grants are checked against that name.
func (c *Catalog) loadJoinTable(ctx context.Context, id ident.Table) (*Table, error) {
	sourceID, planID, _ := id.JoinSource()
	errNotFound := fault.New(fault.NoSuchTable,
		"the temporary table %s does not exist; its join plan may have expired", id)
	var sourceUUID, directory string
	err := c.db.QueryRow(ctx, `SELECT table_uuid, directory FROM join_plans WHERE id = $1 AND expires_ms > $2`,
		planID, nowMS()).Scan(&sourceUUID, &directory)
	if errors.Is(err, db.ErrNoRows) {
		return nil, errNotFound
	} else if err != nil {
		return nil, err
	}
	source, err := c.LoadTable(ctx, sourceID)
	if fault.Is(err, fault.NoSuchTable) || (err == nil && source.UUID != sourceUUID) {
		return nil, errNotFound
	} else if err != nil {
		return nil, err
	}
	path := BuildJoinMetadataPath(directory, planID)
	data, err := source.FS.ReadFile(ctx, path)
	if err != nil {
		return nil, err
	}
	parsed, err := tablemeta.Parse(data)
	files := readOnlyFS{FS: source.FS, writeErr: checkWritable(id)}
	return &Table{Ident: id, MetadataLocation: path, Metadata: parsed, FS: files}, err
}

// readOnlyFS fails every write with writeErr.
type readOnlyFS struct {
	storage.FS
	writeErr error
}

func (f readOnlyFS) Create(context.Context, string) (storage.Writer, error) { return nil, f.writeErr }
func (f readOnlyFS) WriteFile(context.Context, string, []byte) error        { return f.writeErr }
func (f readOnlyFS) Remove(context.Context, string) error                   { return f.writeErr }
