package viewmeta

import (
	"cmp"
	"encoding/json"
	"errors"
	"fmt"
	"maps"
	"reflect"
	"slices"
	"strconv"
	"strings"

	"github.com/restcatalog/restcatalog/metadata/internal/jsontree"
	"github.com/restcatalog/restcatalog/metadata/internal/schemajson"
)

// lastAdded, as an id in an update, means the one that the same commit added last.
const lastAdded = -1

// A view may use every type of the newest table format.
const schemaFormatVersion = 3

// Update is one change to a view, in the REST protocol's JSON form.
type Update struct {
	Action        string            `json:"action"`
	UUID          string            `json:"uuid,omitempty"`
	FormatVersion int               `json:"format-version,omitempty"`
	Location      string            `json:"location,omitempty"`
	Updates       map[string]string `json:"updates,omitzero"`
	Removals      []string          `json:"removals,omitzero"`
	Schema        json.RawMessage   `json:"schema,omitempty"`
	Version       json.RawMessage   `json:"view-version,omitempty"`
	VersionID     *int              `json:"view-version-id,omitempty"`
}

func (b *builder) applyUpdate(u *Update) error {
	before := maps.Clone(b.properties)
	switch u.Action {
	case "assign-uuid":
		if !strings.EqualFold(u.UUID, b.uuid) {
			return errors.New("a view's UUID cannot change")
		}
	case "upgrade-format-version":
		if u.FormatVersion != formatVersion {
			return fmt.Errorf("views have only format version %d", formatVersion)
		}
	case "set-location":
		location := strings.TrimRight(u.Location, "/")
		if location == "" {
			return newMissingFieldError("location")
		}
		b.location, b.changed = location, b.changed || location != b.location
	case "set-properties":
		if u.Updates == nil {
			return newMissingFieldError("updates")
		}
		maps.Copy(b.properties, u.Updates)
	case "remove-properties":
		if u.Removals == nil {
			return newMissingFieldError("removals")
		}
		for _, key := range u.Removals {
			delete(b.properties, key)
		}
	case "add-schema":
		return b.addSchema(u.Schema)
	case "add-view-version":
		return b.addVersion(u.Version)
	case "set-current-view-version":
		return b.setCurrentVersion(u.VersionID)
	default:
		return errors.New("unknown view update")
	}
	b.changed = b.changed || !maps.Equal(before, b.properties)
	return nil
}

func decodeObject(raw []byte, key string) (jsontree.Object, error) {
	tree, err := jsontree.Decode[jsontree.Object](raw)
	if err != nil || tree == nil {
		return nil, fmt.Errorf("%q must be an object", key)
	}
	return tree, nil
}

// reuseOrAdd returns the id of the first item that is the same as this one, or else adds it under the next id.
func (b *builder) reuseOrAdd(
	items *[]jsontree.Object, item jsontree.Object, key string, first int, same func(jsontree.Object) bool,
) (id int, added bool) {
	id = first
	for _, existing := range *items {
		if same(existing) {
			return b.Int(existing, key), false
		}
		id = max(id, b.Int(existing, key)+1)
	}
	item[key] = jsontree.Number(id)
	*items, b.changed = append(*items, item), true
	return id, true
}

func (b *builder) addSchema(raw []byte) error {
	tree, err := decodeObject(raw, "schema")
	if err != nil {
		return err
	}
	schema, err := schemajson.ParseAndValidate(tree, schemaFormatVersion)
	if err != nil {
		return err
	}
	id, _ := b.reuseOrAdd(&b.schemas, tree, "schema-id", 0, func(existing jsontree.Object) bool {
		other, err := schemajson.Parse(existing)
		return err == nil && schemajson.Equal(schema, other)
	})
	b.lastSchema = &id
	return nil
}

func (b *builder) addVersion(raw []byte) error {
	version, err := decodeObject(raw, "view-version")
	if err != nil {
		return err
	}
	schemaID := b.Int(version, "schema-id")
	if schemaID == lastAdded && b.lastSchema != nil {
		schemaID = *b.lastSchema
	}
	if b.findByID(b.schemas, "schema-id", schemaID) == nil {
		return fmt.Errorf("the view has no schema %d", schemaID)
	}
	version["schema-id"] = jsontree.Number(schemaID)
	b.Long(version, "timestamp-ms")
	b.Strings(version, "default-namespace")
	if len(b.StringMap(version, "summary")) == 0 {
		version["summary"] = jsontree.Object{}
	}
	if version["default-catalog"] == nil {
		delete(version, "default-catalog")
	} else {
		b.String(version, "default-catalog")
	}
	if len(b.Objects(version, "representations")) == 0 {
		b.Fail("a version needs at least one representation")
	}
	dialects := b.listDialects(version)
	for i, dialect := range dialects {
		if slices.Contains(dialects[:i], dialect) {
			//nolint:staticcheck // the message that Java clients match
			return fmt.Errorf("Invalid view version: Cannot add multiple queries for dialect %s", dialect)
		}
	}
	id, added := b.reuseOrAdd(&b.versions, version, "version-id", 1, func(existing jsontree.Object) bool {
		return !slices.ContainsFunc([]string{
			"schema-id", "summary", "representations", "default-catalog", "default-namespace",
		},
			func(key string) bool { return !reflect.DeepEqual(existing[key], version[key]) })
	})
	b.lastVersion = &id
	if added {
		b.added[id] = true
	}
	return nil
}

func (b *builder) listDialects(version jsontree.Object) []string {
	var dialects []string
	for _, representation := range b.Objects(version, "representations") {
		if strings.EqualFold(b.String(representation, "type"), "sql") {
			b.String(representation, "sql")
			dialects = append(dialects, strings.ToLower(b.String(representation, "dialect")))
		}
	}
	return dialects
}

func (b *builder) setCurrentVersion(id *int) error {
	if id == nil {
		return newMissingFieldError("view-version-id")
	}
	if *id == lastAdded && b.lastVersion != nil {
		id = b.lastVersion
	}
	version := b.findByID(b.versions, "version-id", *id)
	if version == nil {
		return fmt.Errorf("the view has no version %d", *id)
	}
	if *id == b.currentVersionID {
		return nil
	}
	timestamp := b.nowMS
	if b.added[*id] {
		timestamp = b.Long(version, "timestamp-ms")
	}
	b.log = append(b.log, jsontree.Object{
		"version-id": jsontree.Number(*id), "timestamp-ms": jsontree.Number(timestamp),
	})
	b.currentVersionID, b.changed = *id, true
	return nil
}

// checkDialectsKept stops one engine's replace from silently breaking the view for another.
func (b *builder) checkDialectsKept(previous jsontree.Object) {
	const allowed = "replace.drop-dialect.allowed"
	if previous == nil || strings.EqualFold(b.properties[allowed], "true") {
		return
	}
	kept := b.listDialects(b.findByID(b.versions, "version-id", b.currentVersionID))
	for _, dialect := range b.listDialects(previous) {
		if !slices.Contains(kept, dialect) {
			b.Fail("Cannot replace view due to loss of view dialects: %s would be removed; set %s=true to allow that",
				dialect, allowed)
		}
	}
}

// expireVersions keeps the current version, those just added, and then the newest.
func (b *builder) expireVersions() {
	const property = "version.history.num-entries"
	limit, err := strconv.Atoi(cmp.Or(b.properties[property], "10"))
	if err != nil || limit < 1 {
		b.Fail("%s must be positive but was %s", property, b.properties[property])
		return
	}
	kept := maps.Clone(b.added)
	kept[b.currentVersionID] = true
	var ids []int
	for _, version := range b.versions {
		ids = append(ids, b.Int(version, "version-id"))
	}
	slices.Sort(ids)
	for i := len(ids) - 1; i >= 0 && len(kept) < limit; i-- {
		kept[ids[i]] = true
	}
	b.versions = slices.DeleteFunc(b.versions, func(version jsontree.Object) bool {
		return !kept[b.Int(version, "version-id")]
	})
	for i, entry := range slices.Backward(b.log) {
		if !kept[b.Int(entry, "version-id")] {
			b.log = b.log[i+1:]
			break
		}
	}
}
