package metadata

import (
	"context"
	"fmt"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// LoadTable returns a table with every commit acknowledged before the call. It does not flush.
func (c *Catalog) LoadTable(ctx context.Context, id ident.Table) (*Table, error) {
	if _, _, isJoinTable := id.JoinSource(); isJoinTable {
		return c.loadJoinTable(ctx, id)
	}
	if err := id.Validate(); err != nil {
		return nil, err
	}
	return c.loads.load(ctx, id.Key(), func(ctx context.Context) (*Table, error) {
		return c.loadLatest(ctx, func() (pointer, error) { return findPointer(ctx, c.db, KindTable, id) })
	})
}

// LoadTableByUUID loads a live table by its UUID, regardless of its current name.
func (c *Catalog) LoadTableByUUID(ctx context.Context, uuid string) (*Table, error) {
	return c.loadLatest(ctx, func() (pointer, error) { return c.findPointerByUUID(ctx, uuid) })
}

// loadInTransaction is LoadTable inside the database snapshot q.
func (c *Catalog) loadInTransaction(ctx context.Context, q db.Querier, id ident.Table) (*Table, error) {
	p, err := findPointer(ctx, q, KindTable, id)
	if err != nil {
		return nil, err
	}
	return c.loadFromPointer(ctx, p)
}

// loadLatest loads the version that readPointer returns. If its file is missing it reads the pointer again, because
// later commits may delete old metadata files.
func (c *Catalog) loadLatest(ctx context.Context, readPointer func() (pointer, error)) (*Table, error) {
	for missingPath := ""; ; {
		p, err := readPointer()
		if err != nil {
			return nil, err
		}
		table, err := c.loadFromPointer(ctx, p)
		if err == nil && storage.IsLocal(p.MetadataLocation) {
			// A local stat is cheap, and prevents the cache from hiding that the table's files were moved or deleted.
			_, err = c.warehouse.Unscoped().Stat(ctx, p.MetadataLocation)
			err = translateNotFound(p.MetadataLocation, err)
		}
		if err == nil {
			err = c.waitWhileOverdrawn(ctx, table)
		}
		if err == nil {
			return table, nil
		}
		if !fault.Is(err, fault.NotFound) || p.MetadataLocation == missingPath {
			return nil, err
		}
		missingPath = p.MetadataLocation
	}
}

func (c *Catalog) loadFromPointer(ctx context.Context, p pointer) (*Table, error) {
	v := c.versions.get(p.MetadataLocation)
	if v != nil && v.UUID == p.UUID {
		c.metrics.cacheHits.Inc()
		return newTable(p, v), nil
	}
	c.metrics.cacheMisses.Inc()
	shared, err, _ := c.versions.reads.Do(p.MetadataLocation, func() (any, error) {
		v, err := c.readVersion(context.WithoutCancel(ctx), p.MetadataLocation)
		if err == nil {
			c.versions.put(p.MetadataLocation, v)
		}
		return v, err
	})
	if err != nil {
		return nil, err
	}
	v = shared.(*version)
	if v.UUID != p.UUID {
		return nil, fault.New(fault.Corrupt, "%s no longer holds the metadata of %s", p.MetadataLocation, p.Ident)
	}
	return newTable(p, v), nil
}

func (c *Catalog) readVersion(ctx context.Context, path string) (*version, error) {
	var reserved *sharedReservation
	data, err := c.readMetadata(ctx, path, func(jsonBytes int64) (err error) {
		reserved, err = c.reserveToParse(ctx, path, jsonBytes)
		return err
	})
	if reserved != nil {
		defer reserved.release()
	}
	if err != nil {
		return nil, err
	}
	m, err := tablemeta.Parse(data)
	if err != nil {
		return nil, fmt.Errorf("%s: %w", path, err)
	}
	v := c.newVersion(m)
	v.isParsed = true
	if reserved != nil {
		reserved.retain(v, func() {})
	}
	return v, nil
}

func (c *Catalog) newVersion(m *tablemeta.Metadata) *version {
	return &version{Metadata: m, fs: c.newTableFS(m.Location, m.UUID)}
}

func newTable(p pointer, v *version) *Table {
	return &Table{
		Ident: p.Ident, MetadataLocation: p.MetadataLocation, Metadata: v.Metadata, FS: v.fs,
		Inlined: p.Inlined, Registered: p.registered != 0, version: v, createdMS: p.createdMS,
	}
}

// toPointer returns the table's database row, with an empty backlog.
func (t *Table) toPointer() pointer {
	p := pointer{
		Ident: t.Ident, UUID: t.UUID, MetadataLocation: t.MetadataLocation, kind: KindTable, createdMS: t.createdMS,
	}
	if t.Registered {
		p.registered = 1
	}
	return p
}

// ReadVersion reads an earlier metadata file of a table. path comes from the metadata log, which is user input, so it
// is checked against the table's scope.
func (c *Catalog) ReadVersion(ctx context.Context, table *Table, path string) (*tablemeta.Metadata, error) {
	if _, err := table.FS.Stat(ctx, path); err != nil {
		return nil, err
	}
	v, err := c.readVersion(ctx, path)
	if err != nil {
		return nil, err
	}
	return v.Metadata, nil
}
