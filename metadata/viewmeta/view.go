// Package viewmeta is Iceberg view metadata: reading it, and producing its next version.
//
// View metadata is small, so it is edited as a JSON tree, which preserves unknown keys. Nothing here performs I/O.
package viewmeta

import (
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"strings"
	"time"
	"unicode/utf8"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
	"github.com/restcatalog/restcatalog/metadata/internal/schemajson"
)

const formatVersion = 1

// Metadata is one version of a view. It must not be changed.
type Metadata struct {
	UUID       string
	Location   string
	Properties map[string]string
	JSON       []byte
}

// Parse parses a metadata file's JSON, and retains data. Its error is a fault.Corrupt.
func Parse(data []byte) (*Metadata, error) {
	b, err := parseBuilder(data)
	if err != nil {
		return nil, err
	}
	return &Metadata{UUID: b.uuid, Location: b.location, Properties: b.properties, JSON: data}, nil
}

// builder is the mutable, parsed form of a view's metadata.
type builder struct {
	jsontree.Reader
	tree                   jsontree.Object
	uuid, location         string
	properties             map[string]string
	schemas, versions, log []jsontree.Object
	currentVersionID       int

	nowMS                   int64
	changed                 bool
	lastSchema, lastVersion *int
	added                   map[int]bool // versions
}

func parseBuilder(data []byte) (*builder, error) {
	if !json.Valid(data) || !utf8.Valid(data) {
		return nil, fault.New(fault.Corrupt, "view metadata is not UTF-8 JSON")
	}
	tree, err := jsontree.Decode[jsontree.Object](data)
	b := &builder{tree: tree, Err: err}
	b.uuid, b.location, b.properties = b.String(tree, "view-uuid"), b.String(tree, "location"), b.StringMap(tree,
		"properties")
	b.schemas, b.versions, b.log = b.Objects(tree, "schemas"), b.Objects(tree, "versions"), b.Objects(tree,
		"version-log")
	b.currentVersionID = b.Int(tree, "current-version-id")
	if b.Int(tree, "format-version") != formatVersion {
		b.Fail("format-version must be %d", formatVersion)
	}
	for _, schema := range b.schemas {
		if _, err := schemajson.Parse(schema); err != nil {
			b.Fail("%w", err)
		}
	}
	if b.findByID(b.versions, "version-id", b.currentVersionID) == nil {
		b.Fail("the current version is missing")
	}
	if b.Err != nil {
		return nil, fault.New(fault.Corrupt, "invalid view metadata: %w", b.Err)
	}
	return b, nil
}

func (b *builder) findByID(items []jsontree.Object, key string, id int) jsontree.Object {
	for _, item := range items {
		if b.Int(item, key) == id {
			return item
		}
	}
	return nil
}

// Definition describes a view to create, in the REST protocol's JSON form.
type Definition struct {
	Location   string            `json:"location"`
	Schema     json.RawMessage   `json:"schema"`
	Version    json.RawMessage   `json:"view-version"`
	Properties map[string]string `json:"properties"`
}

// New returns the first version of a view. The definition must have a location.
func New(uuid string, definition Definition, now time.Time) (*Metadata, error) {
	version, err := jsontree.Decode[jsontree.Object](definition.Version)
	if err != nil || version == nil {
		return nil, fault.New(fault.Invalid, `"view-version" must be an object`)
	}
	version["schema-id"] = lastAdded
	b := &builder{tree: jsontree.Object{"format-version": formatVersion}, uuid: uuid, properties: map[string]string{}}
	updates := []Update{
		{Action: "set-location", Location: definition.Location},
		{Action: "add-schema", Schema: definition.Schema},
		{Action: "add-view-version", Version: jsontree.Encode(version)},
		{Action: "set-current-view-version", VersionID: new(lastAdded)},
	}
	if definition.Properties != nil {
		updates = append(updates, Update{Action: "set-properties", Updates: definition.Properties})
	}
	return b.apply(updates, now)
}

// Requirement is a condition on the view that a commit starts from.
type Requirement struct {
	Type string `json:"type"`
	UUID string `json:"uuid"`
}

// Apply returns the version that follows base, or base itself if the updates change nothing.
func Apply(base *Metadata, requirements []Requirement, updates []Update, now time.Time) (*Metadata, error) {
	for _, r := range requirements {
		if r.Type != "assert-view-uuid" || r.UUID == "" {
			return nil, fault.New(fault.Invalid, "unknown or incomplete view requirement %q", r.Type)
		}
		if !strings.EqualFold(r.UUID, base.UUID) {
			return nil, fault.New(fault.CommitConflict,
				"Requirement failed: view UUID does not match: expected %s, found %s", r.UUID, base.UUID)
		}
	}
	b, err := parseBuilder(base.JSON)
	if err != nil {
		return nil, err
	}
	next, err := b.apply(updates, now)
	if err == nil && !b.changed {
		return base, nil
	}
	return next, err
}

func (b *builder) apply(updates []Update, now time.Time) (*Metadata, error) {
	b.nowMS, b.added = now.UnixMilli(), map[int]bool{}
	previous := b.findByID(b.versions, "version-id", b.currentVersionID)
	for i := range updates {
		if err := b.applyUpdate(&updates[i]); errors.Join(err, b.Err) != nil {
			return nil, fault.New(fault.Invalid, "%s: %w", updates[i].Action, errors.Join(err, b.Err))
		}
	}
	b.checkDialectsKept(previous)
	b.expireVersions()
	if b.Err != nil {
		return nil, fault.New(fault.Invalid, "%w", b.Err)
	}
	maps.Copy(b.tree, map[string]any{
		"view-uuid": b.uuid, "location": b.location, "properties": b.properties,
		"current-version-id": b.currentVersionID,
		"schemas":            b.schemas, "versions": b.versions, "version-log": append([]jsontree.Object{}, b.log...),
	})
	return &Metadata{UUID: b.uuid, Location: b.location, Properties: b.properties, JSON: jsontree.Encode(b.tree)}, nil
}

func newMissingFieldError(key string) error { return fmt.Errorf("%q is required", key) }
