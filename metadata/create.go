package metadata

import (
	"cmp"
	"context"
	"errors"
	"slices"
	"time"
	"uuid"

	"github.com/restcatalog/restcatalog/internal/audit"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// CheckNameAvailable returns the error, if any, that creating a table or view with this name would currently return.
func (c *Catalog) CheckNameAvailable(ctx context.Context, kind Kind, id ident.Table) error {
	if err := checkWritable(id); err != nil {
		return err
	}
	existing, err := findRelation(ctx, c.db, id)
	if err == nil {
		return kind.newAlreadyExistsError(existing.kind, id)
	}
	if errors.Is(err, db.ErrNoRows) {
		_, err = c.NamespaceProperties(ctx, id.Namespace)
	}
	return err
}

// StageTable returns the table that CreateTable would create, and stores nothing. Files may be written through its FS.
// It checks neither that the namespace exists nor that the name is available.
func (c *Catalog) StageTable(ctx context.Context, id ident.Table, definition tablemeta.Definition) (*Table, error) {
	if err := checkWritable(id); err != nil {
		return nil, err
	}
	tableUUID, requested := uuid.New().String(), definition.Location != ""
	if !requested {
		definition.Location = c.buildDefaultLocation(id, tableUUID)
	}
	m, err := tablemeta.New(tableUUID, definition, time.Now())
	if err == nil && requested {
		_, err = c.validateLocation(ctx, m.Location, tableUUID)
	}
	if err != nil {
		return nil, err
	}
	return newTable(pointer{Ident: id}, c.newVersion(m)), nil
}

// CreateTable creates a table in an existing namespace.
func (c *Catalog) CreateTable(
	ctx context.Context, id ident.Table, definition tablemeta.Definition, extra ...db.Statement,
) (*Table, error) {
	if err := c.CheckNameAvailable(ctx, KindTable, id); err != nil {
		return nil, err
	}
	staged, err := c.StageTable(ctx, id, definition)
	if err != nil {
		return nil, err
	}
	return c.publishTable(ctx, id, staged.Metadata, nil, extra)
}

// CreateStaged creates a staged table with updates applied, such as its first snapshot. It creates the namespace, if
// that is missing, in the same transaction.
func (c *Catalog) CreateStaged(
	ctx context.Context, staged *Table, updates []tablemeta.Update, extra ...db.Statement,
) (*Table, error) {
	m, err := tablemeta.Apply(staged.Metadata, "", updates, time.Now())
	if err == nil && m.Location != staged.Location {
		_, err = c.validateLocation(ctx, m.Location, m.UUID)
	}
	if err != nil {
		return nil, err
	}
	return c.publishTable(ctx, staged.Ident, m, ensureNamespace(ctx, staged.Ident.Namespace), extra)
}

// newCreateStep returns the step that completes a client's staged create.
func (c *Catalog) newCreateStep(change Change) (*commitStep, error) {
	isOtherType := func(r tablemeta.Requirement) bool { return r.Type != tablemeta.AssertCreate }
	if slices.ContainsFunc(change.Requirements, isOtherType) {
		return nil, fault.New(fault.Invalid, "assert-create must be a commit's only requirement")
	}
	m, err := tablemeta.Build(c.withIdentity(change), time.Now())
	if err != nil {
		return nil, err
	}
	staged := newTable(pointer{Ident: change.Ident}, c.newVersion(m))
	return &commitStep{id: change.Ident, prepare: func(ctx context.Context, s *commitStep) error {
		err := c.CheckNameAvailable(ctx, KindTable, change.Ident)
		if err == nil {
			s.current, s.next = staged, newTable(newFirstPointer(change.Ident, m, change.newFileID()), staged.version)
			s.location, err = c.validateLocation(ctx, m.Location, m.UUID)
		}
		if !fault.Is(err, fault.AlreadyExists) {
			return err
		}
		switch existing, loadErr := c.LoadTable(ctx, change.Ident); {
		case fault.Is(loadErr, fault.NoSuchTable):
			return err
		case loadErr != nil:
			return loadErr
		case change.wasAppliedTo(existing):
			s.current, s.next = existing, existing
			return nil
		}
		return fault.New(fault.CommitConflict, "Requirement failed: table already exists: %s", change.Ident)
	}}, nil
}

// withIdentity returns the updates of a staged create, preceded by a UUID and a default location that they may
// override.
func (c *Catalog) withIdentity(change Change) []tablemeta.Update {
	tableUUID := cmp.Or(change.findTableUUID(), uuid.New().String())
	return append([]tablemeta.Update{
		tablemeta.AssignUUID(tableUUID), tablemeta.SetLocation(c.buildDefaultLocation(change.Ident, tableUUID)),
	}, change.Updates...)
}

func newFirstPointer(id ident.Table, m *tablemeta.Metadata, fileID string) pointer {
	path := buildNextMetadataPath(m.Location, m.Properties, "", fileID)
	return pointer{kind: KindTable, Ident: id, UUID: m.UUID, MetadataLocation: path}
}

// publishTable writes a new table's first metadata file, and inserts its row.
func (c *Catalog) publishTable(
	ctx context.Context, id ident.Table, m *tablemeta.Metadata, before, after []db.Statement,
) (*Table, error) {
	v, p := c.newVersion(m), newFirstPointer(id, m, uuid.New().String())
	if err := writeMetadata(ctx, v.fs, p.MetadataLocation, m.JSON()); err != nil {
		return nil, err
	}
	err := c.insertRelation(ctx, newRelation{
		pointer: p, action: "create-table", location: m.Location, table: m, before: before, after: after,
	})
	if err != nil {
		if !fault.Is(err, fault.CommitUnknown) {
			removeUnreferencedFile(ctx, v.fs, p.MetadataLocation)
		}
		return nil, err
	}
	c.versions.put(p.MetadataLocation, v)
	return newTable(p, v), nil
}

// newRelation is a table or view that is about to be inserted into the relations table.
type newRelation struct {
	pointer
	action          string
	location        string
	formerLocations []string            // normalized
	table           *tablemeta.Metadata // nil for a view
	before, after   []db.Statement
	// backlog holds the statements that restore the inlined rows of a restored or registered table.
	backlog []db.Statement
	// nameConflictErr, if set, replaces the error for a name that is in use.
	nameConflictErr error
}

func (c *Catalog) insertRelation(ctx context.Context, relation newRelation) (err error) {
	relation.location, err = storage.Normalize(relation.location)
	if err != nil {
		return err
	}
	err = c.db.Atomic(ctx, append([]db.Statement{c.lockNames()}, relation.buildStatements(ctx)...)...)
	if fault.Is(err, fault.CommitUnknown) {
		stored, readErr := findRelation(context.WithoutCancel(ctx), c.db, relation.Ident)
		if readErr == nil && stored.MetadataLocation == relation.MetadataLocation {
			return nil
		}
	}
	return err
}

// buildStatements returns the statements that insert the relation. They require lockNames and a normalized location.
func (r newRelation) buildStatements(ctx context.Context) []db.Statement {
	event, schemaID := audit.Event{Action: r.action, Namespace: r.Ident.Namespace, Name: r.Ident.Name, UUID: r.UUID}, 0
	if r.table != nil {
		schemaID, event.SnapshotID = r.table.CurrentSchemaID, r.table.Refs[tablemeta.MainBranch].SnapshotID
	}
	statements := slices.Concat(
		r.before, []db.Statement{guardNamespaceExists(r.Ident.Namespace)},
		guardNameAvailable(r.Ident, func(existing Kind) error {
			return cmp.Or(r.nameConflictErr, r.kind.newAlreadyExistsError(existing, r.Ident))
		}),
		[]db.Statement{
			db.SQL(`INSERT INTO relations
				(uuid, kind, namespace, name, metadata_location, schema_id, registered, created_ms, inlined_seq)
				VALUES ($1, $2, $3, $4, $5, $6, $7, $8, $9) ON CONFLICT DO NOTHING`,
				r.UUID, string(r.kind), r.Ident.Namespace.Key(), r.Ident.Name, r.MetadataLocation, schemaID,
				r.registered, nowMS(), r.Inlined.LastSeq).
				OrFail(fault.New(fault.AlreadyExists, "%s already exists under another name, with the UUID %s",
					r.kind.title(), r.UUID)),
		},
		r.backlog,
		[]db.Statement{db.SQL(`DELETE FROM dropped_tables WHERE uuid = $1`, r.UUID), audit.Statement(ctx, event)})
	for _, claimed := range append([]string{r.location}, r.formerLocations...) {
		statements = append(statements, claimLocation(claimed, r.UUID)...)
	}
	return append(statements, r.after...)
}
