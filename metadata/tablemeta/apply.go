package tablemeta

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"
	"time"
	"unicode/utf8"
	"uuid"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// Apply returns the version that follows base, or base itself if the updates change nothing.
// baseFile is the path of base's metadata file, for the metadata log, and may be empty.
//
// Its error is a fault.CommitConflict if the client should rebuild its commit
// on the newest version and try again, and otherwise a fault.Invalid.
func Apply(base *Metadata, baseFile string, updates []Update, now time.Time) (*Metadata, error) {
	return Commit{BaseFile: baseFile, Updates: updates, Now: now, TimestampMS: now.UnixMilli()}.Apply(base)
}

// Commit holds the arguments of Apply, and the options that only the catalog may set.
type Commit struct {
	BaseFile string
	Updates  []Update
	Now      time.Time
	// TimestampMS is the timestamp of the new version. It is not after Now.
	TimestampMS int64
	// FlushedBatch, unless 0, is the number of the last inlined batch that the updates publish.
	FlushedBatch int64
	// Thin, if set, is called with the result of updates that change the table, and returns the ids of further
	// snapshots to remove.
	Thin func(*Metadata) ([]int64, error)
}

// Apply is the function Apply for a Commit.
func (c Commit) Apply(base *Metadata) (*Metadata, error) {
	b := &builder{state: base.state, base: base, nowMS: c.Now.UnixMilli(), timestampMS: c.TimestampMS}
	b.correctFutureLog()
	if err := b.applyAll(c.Updates); err != nil {
		return nil, err
	}
	if !b.changed {
		return base, nil
	}
	if c.Thin != nil {
		ids, err := c.Thin(&Metadata{state: b.state})
		if err == nil && len(ids) > 0 {
			err = b.applyAll([]Update{RemoveSnapshots(ids...)})
		}
		if err != nil {
			return nil, err
		}
	}
	b.FlushedBatch = cmp.Or(c.FlushedBatch, b.FlushedBatch)
	if c.BaseFile != "" {
		keep := max(b.Properties.GetInt(PropPreviousVersionsMax, 100), 1)
		kept := b.MetadataLog[max(len(b.MetadataLog)+1-keep, 0):]
		b.MetadataLog = appendToCopy(kept, newMetadataLogEntry(base.LastUpdatedMS, c.BaseFile))
	}
	return b.finish()
}

// builder is the next version under construction. It shares slices and maps with base, and copies before it writes.
type builder struct {
	state
	base *Metadata // nil for a new table
	// nowMS is the server's clock, and timestampMS the timestamp of the new version.
	nowMS, timestampMS int64

	changed       bool
	layoutChanged bool // schemas, specs or orders
	replaced      bool

	lastSchemaID, lastSpecID, lastOrderID *int
	addedSnapshots                        map[int64]bool
	pendingRemovals                       map[int64]bool // snapshot ids, removed in one pass
	setKeys                               []string
	hasClonedRefs, hasClonedProperties    bool
}

var actions = map[string]func(*builder, *Update) error{
	"assign-uuid":                 (*builder).assignUUID,
	"upgrade-format-version":      (*builder).upgradeFormatVersion,
	"set-location":                (*builder).setLocation,
	"set-properties":              (*builder).setProperties,
	"remove-properties":           (*builder).removeProperties,
	"add-schema":                  (*builder).addSchema,
	"set-current-schema":          (*builder).setCurrentSchema,
	"remove-schemas":              (*builder).removeSchemas,
	"add-spec":                    (*builder).addSpec,
	"set-default-spec":            (*builder).setDefaultSpec,
	"remove-partition-specs":      (*builder).removeSpecs,
	"add-sort-order":              (*builder).addSortOrder,
	"set-default-sort-order":      (*builder).setDefaultSortOrder,
	ActionAddSnapshot:             (*builder).addSnapshot,
	"remove-snapshots":            (*builder).removeSnapshots,
	ActionSetRef:                  (*builder).setRef,
	ActionRemoveRef:               (*builder).removeRef,
	"set-statistics":              (*builder).setStatistics,
	"remove-statistics":           (*builder).removeStatistics,
	"set-partition-statistics":    (*builder).setPartitionStatistics,
	"remove-partition-statistics": (*builder).removePartitionStatistics,
	"add-encryption-key":          (*builder).addEncryptionKey,
	"remove-encryption-key":       (*builder).removeEncryptionKey,
	actionReplaceManifestList:     (*builder).replaceManifestList,
}

// CheckActions rejects an update that the protocol does not define.
func CheckActions(updates []Update) error {
	for i := range updates {
		if actions[updates[i].Action] == nil {
			return fault.New(fault.Invalid, "unknown table update %q", updates[i].Action)
		}
	}
	return nil
}

// IsReplacement reports whether the updates replace the table's content, which clients do by first removing the main branch.
func IsReplacement(updates []Update) bool {
	for i := range updates {
		if updates[i].Action == ActionRemoveRef && updates[i].RefName == MainBranch {
			return true
		}
	}
	return false
}

func (b *builder) applyAll(updates []Update) error {
	if err := CheckActions(updates); err != nil {
		return err
	}
	for i := range updates {
		u := &updates[i]
		if u.Action != "remove-snapshots" {
			b.finishRemovals()
		}
		if err := actions[u.Action](b, u); fault.Is(err, fault.CommitConflict) {
			return err
		} else if err != nil {
			return fault.New(fault.Invalid, "%s: %w", u.Action, err)
		}
	}
	b.finishRemovals()
	return nil
}

// finish runs the checks that apply to the final state only, since one request may drop a column and then the sort
// order that uses it.
func (b *builder) finish() (*Metadata, error) {
	b.dropSupersededLogEntries()
	b.setLastUpdated()
	if err := b.updateIndexColumns(); err != nil {
		return nil, err
	}
	next := &Metadata{state: b.state}
	err := b.checkProperties()
	if err == nil && b.layoutChanged {
		err = b.checkLayout()
	}
	if err == nil && (b.layoutChanged || b.hasClonedProperties) {
		err = b.checkOrder(next)
	}
	if err == nil && !utf8.Valid(next.JSON()) { // neither this server nor a client could load it
		err = errors.New("the change contains text that is not UTF-8")
	}
	if err != nil {
		return nil, fault.New(fault.Invalid, "%w", err)
	}
	return next, nil
}

// appendToCopy appends item to a copy of items, because the original's spare capacity is shared with other versions.
func appendToCopy[T any](items []T, item T) []T {
	return append(append(make([]T, 0, len(items)+1), items...), item)
}

// removeFromCopy returns a copy of items without those that match, and sets b.changed if there were any.
func removeFromCopy[T any](b *builder, items []T, match func(T) bool) []T {
	kept := slices.DeleteFunc(slices.Clone(items), match)
	b.changed = b.changed || len(kept) < len(items)
	return kept
}

func newMissingFieldError(key string) error { return fmt.Errorf("%q is required", key) }

func (b *builder) assignUUID(u *Update) error {
	id, err := uuid.Parse(u.UUID)
	switch {
	case err != nil:
		return fmt.Errorf("%q is not a UUID", u.UUID)
	case b.UUID == "":
		b.UUID, b.changed = id.String(), true
	case !strings.EqualFold(b.UUID, id.String()):
		return errors.New("a table's UUID cannot change")
	}
	return nil
}

func (b *builder) upgradeFormatVersion(u *Update) error {
	switch {
	case u.FormatVersion == nil:
		return newMissingFieldError("format-version")
	case *u.FormatVersion < 1 || *u.FormatVersion > MaxFormatVersion:
		return fmt.Errorf("format version %d is not supported; use 1 to %d", *u.FormatVersion, MaxFormatVersion)
	case *u.FormatVersion < b.FormatVersion:
		return fmt.Errorf("cannot downgrade a version %d table to version %d", b.FormatVersion, *u.FormatVersion)
	case *u.FormatVersion > b.FormatVersion:
		b.FormatVersion, b.changed = *u.FormatVersion, true
	}
	return nil
}

func (b *builder) setLocation(u *Update) error {
	location := strings.TrimRight(u.Location, "/")
	if location == "" {
		return newMissingFieldError("location")
	}
	b.changed = b.changed || location != b.Location
	b.Location = location
	return nil
}

func (b *builder) editProperties() map[string]string {
	if !b.hasClonedProperties {
		b.Properties, b.hasClonedProperties = maps.Clone(b.Properties), true
	}
	b.changed = true
	return b.Properties
}

func (b *builder) setProperties(u *Update) error {
	if u.Updates == nil {
		return newMissingFieldError("updates")
	}
	for key, value := range u.Updates {
		if old, ok := b.Properties[key]; !ok || old != value {
			b.editProperties()[key] = value
			b.setKeys = append(b.setKeys, key)
		}
	}
	return nil
}

func (b *builder) removeProperties(u *Update) error {
	if u.Removals == nil {
		return newMissingFieldError("removals")
	}
	for _, key := range u.Removals {
		b.removeProperty(key)
	}
	return nil
}

func (b *builder) removeProperty(key string) {
	if _, ok := b.Properties[key]; ok {
		delete(b.editProperties(), key)
	}
}
