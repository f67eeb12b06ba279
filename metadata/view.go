package metadata

import (
	"context"
	"fmt"
	"slices"
	"time"
	"uuid"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata/viewmeta"
)

// View is the result of one load or commit of a view.
type View struct {
	MetadataLocation string
	*viewmeta.Metadata
}

// LoadView returns a view's current version.
func (c *Catalog) LoadView(ctx context.Context, id ident.Table) (*View, error) {
	p, err := findPointer(ctx, c.db, KindView, id)
	if err != nil {
		return nil, err
	}
	return c.readView(ctx, p.MetadataLocation)
}

func (c *Catalog) readView(ctx context.Context, path string) (*View, error) {
	data, err := c.readMetadata(ctx, path, func(int64) error { return nil })
	if err != nil {
		return nil, err
	}
	m, err := viewmeta.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	return &View{path, m}, nil
}

// CreateView creates a view in an existing namespace.
func (c *Catalog) CreateView(
	ctx context.Context, id ident.Table, definition viewmeta.Definition, extra ...db.Statement,
) (*View, error) {
	if err := c.CheckNameAvailable(ctx, KindView, id); err != nil {
		return nil, err
	}
	viewUUID, requested := uuid.New().String(), definition.Location != ""
	if !requested {
		definition.Location = c.buildDefaultLocation(id, viewUUID)
	}
	m, err := viewmeta.New(viewUUID, definition, time.Now())
	if err == nil && requested {
		_, err = c.validateLocation(ctx, m.Location, viewUUID)
	}
	if err != nil {
		return nil, err
	}
	return c.writeView(ctx, m, "", func(view *View) error { return c.insertView(ctx, "create-view", id, view, extra) })
}

// writeView writes a view's metadata file and calls publish. It deletes the file if publish is known to have failed.
func (c *Catalog) writeView(
	ctx context.Context, m *viewmeta.Metadata, previous string, publish func(*View) error,
) (*View, error) {
	view := &View{buildNextMetadataPath(m.Location, m.Properties, previous, uuid.New().String()), m}
	files := c.warehouse.Scoped(m.Location, nil)
	if err := writeMetadata(ctx, files, view.MetadataLocation, m.JSON); err != nil {
		return nil, err
	}
	err := publish(view)
	if err != nil && !fault.Is(err, fault.CommitUnknown) {
		removeUnreferencedFile(ctx, files, view.MetadataLocation)
	}
	return view, err
}

func (c *Catalog) insertView(
	ctx context.Context, action string, id ident.Table, view *View, extra []db.Statement,
) error {
	return c.insertRelation(ctx, newRelation{
		kind: KindView, Ident: id, UUID: view.UUID, MetadataLocation: view.MetadataLocation,
		action: action, location: view.Location, after: extra,
	})
}

// RegisterView adds a view from its metadata file.
func (c *Catalog) RegisterView(ctx context.Context, id ident.Table, path string, extra ...db.Statement) (*View, error) {
	if err := c.CheckNameAvailable(ctx, KindView, id); err != nil {
		return nil, err
	}
	if err := c.checkFileOwner(ctx, path, ""); err != nil {
		return nil, err
	}
	view, err := c.readView(ctx, path)
	if err != nil {
		return nil, toRegisterError(err)
	}
	if _, err := uuid.Parse(view.UUID); err != nil {
		return nil, fault.New(fault.Invalid, "%s has no valid view-uuid", path)
	}
	if _, err := c.validateLocation(ctx, view.Location, view.UUID); err != nil {
		return nil, err
	}
	return view, c.insertView(ctx, "register-view", id, view, extra)
}

// CommitView applies a client's change to a view.
func (c *Catalog) CommitView(
	ctx context.Context, id ident.Table, requirements []viewmeta.Requirement, updates []viewmeta.Update,
	extra ...db.Statement,
) (view *View, err error) {
	unlock, err := c.mutexes.lock(ctx, id.Key())
	if err != nil {
		return nil, err
	}
	defer unlock()
	err = retryOnConflict(ctx, func() error {
		current, err := c.LoadView(ctx, id)
		if err != nil {
			return err
		}
		m, err := viewmeta.Apply(current.Metadata, requirements, updates, time.Now())
		view = current
		if err != nil || m == current.Metadata {
			return err
		}
		var lock db.Statement
		var claims []db.Statement
		if m.Location != current.Location {
			location, err := c.validateLocation(ctx, m.Location, m.UUID)
			if err != nil {
				return err
			}
			lock, claims = c.lockNames(), claimLocation(location, m.UUID)
		}
		view, err = c.writeView(ctx, m, current.MetadataLocation, func(next *View) error {
			swap := db.SQL(`UPDATE relations SET metadata_location = $1
				WHERE namespace = $2 AND name = $3 AND metadata_location = $4`,
				next.MetadataLocation, id.Namespace.Key(), id.Name, current.MetadataLocation).
				OrFail(errConcurrentUpdate)
			return c.db.Atomic(ctx, slices.Concat([]db.Statement{
				lock, swap, buildAuditStatement(ctx, "commit-view", id, m.UUID, ""),
			}, claims, extra)...)
		})
		return err
	})
	return view, err
}

// DropView removes a view from the catalog without deleting its metadata files.
func (c *Catalog) DropView(ctx context.Context, id ident.Table, extra ...db.Statement) error {
	return retryOnConflict(ctx, func() error {
		p, err := findPointer(ctx, c.db, KindView, id)
		if err != nil {
			return err
		}
		return c.removeRelation(ctx, p, "drop-view", stateUntracked, extra)
	})
}
