package metadata

import (
	"cmp"
	"context"
	"maps"
	"slices"
	"strconv"
	"strings"
	"uuid"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// MaxTransactionTables limits the tables in one commit.
const MaxTransactionTables = 1000

// Change is a client's commit to one table, in the REST protocol's JSON form.
type Change struct {
	Ident        ident.Table             `json:"identifier"`
	Requirements []tablemeta.Requirement `json:"requirements"`
	Updates      []tablemeta.Update      `json:"updates"`
	// AssumesUnbrokenHistory indicates that the client cannot safely expire snapshots if the table's history has a gap.
	AssumesUnbrokenHistory bool `json:"-"`
}

func (change Change) validate() error {
	for i := range change.Requirements {
		if err := change.Requirements[i].Validate(); err != nil {
			return err
		}
	}
	return cmp.Or(checkWritable(change.Ident), tablemeta.CheckActions(change.Updates))
}

// IsCreate reports whether the change completes a staged create.
func (change Change) IsCreate() bool {
	return slices.ContainsFunc(change.Requirements, func(r tablemeta.Requirement) bool {
		return r.Type == tablemeta.AssertCreate
	})
}

// Commit applies a client's change. It is idempotent: a change that was already applied succeeds and changes nothing.
func (c *Catalog) Commit(ctx context.Context, change Change, extra ...db.Statement) (*Table, error) {
	tables, err := c.commitChanges(ctx, []Change{change}, extra)
	if err != nil {
		return nil, err
	}
	table := tables[0]
	if table.isRenamedOrDropped {
		// The caller was authorized only for the requested name, which no longer refers to this table.
		resource, err := auth.ResolveCurrentResource(ctx, c.db, table.Ident, table.UUID)
		if err != nil || !auth.FromContext(ctx).Can(auth.Read, resource) {
			return nil, fault.New(fault.CommitUnknown,
				"the commit was applied, but the table was renamed or dropped and the caller cannot read it")
		}
	}
	return table, nil
}

// CommitAll atomically applies changes to several tables, which may include new ones.
func (c *Catalog) CommitAll(ctx context.Context, changes []Change, extra ...db.Statement) error {
	if len(changes) == 0 || len(changes) > MaxTransactionTables {
		return fault.New(fault.Invalid, "a transaction changes 1 to %d tables, not %d",
			MaxTransactionTables, len(changes))
	}
	// Mutexes and row locks are always acquired in this order, so two transactions cannot deadlock.
	changes = slices.SortedFunc(slices.Values(changes), func(a, b Change) int {
		return strings.Compare(a.Ident.Key(), b.Ident.Key())
	})
	for i := 1; i < len(changes); i++ {
		if changes[i].Ident.Key() == changes[i-1].Ident.Key() {
			return fault.New(fault.Invalid, "the transaction references table %s twice", changes[i].Ident)
		}
	}
	_, err := c.commitChanges(ctx, changes, extra)
	return err
}

func (c *Catalog) commitChanges(
	ctx context.Context, changes []Change, extra []db.Statement,
) (tables []*Table, err error) {
	steps := make([]*commitStep, len(changes))
	var conflicting *Table
	for i, change := range changes {
		if err := change.validate(); err != nil {
			return nil, err
		}
		if change.IsCreate() {
			steps[i], err = c.newCreateStep(change)
			if err != nil {
				return nil, err
			}
			continue
		}
		steps[i] = c.newTableStep(change.Ident, change.chooseFlushOrder,
			func(ctx context.Context, s *commitStep) error {
				conflicting = s.current
				return c.planChange(ctx, change, s)
			})
	}
	err = c.commit(ctx, steps, extra)
	if err == nil {
		for _, s := range steps {
			tables = append(tables, s.next)
		}
		return tables, nil
	}
	switch fault.KindOf(err) {
	case fault.CommitConflict, fault.NoSuchTable, fault.NoSuchNamespace, fault.AlreadyExists:
		if tables, lookupErr := c.findAppliedTables(ctx, changes); tables != nil || lookupErr != nil {
			return tables, lookupErr
		}
	}
	if fault.Is(err, fault.CommitConflict) && conflicting != nil {
		return nil, &ConflictError{error: err, Current: conflicting}
	}
	return nil, err
}

// ConflictError is the fault.CommitConflict of a client's commit, with the table version that it conflicted with.
type ConflictError struct {
	error
	Current *Table
}

func (e *ConflictError) Unwrap() error { return e.error }

// findTableUUID returns the UUID that the change asserts or assigns, or "".
func (change Change) findTableUUID() string {
	var candidates []string
	for i := range change.Requirements {
		candidates = append(candidates, change.Requirements[i].UUID)
	}
	for i := range change.Updates {
		candidates = append(candidates, change.Updates[i].UUID)
	}
	for _, text := range candidates {
		if parsed, err := uuid.Parse(text); err == nil {
			return parsed.String()
		}
	}
	return ""
}

func (c *Catalog) planChange(ctx context.Context, change Change, s *commitStep) error {
	// No requirement fails for a resent replacement, so findAppliedTables would never be called for it.
	isResentReplacement := tablemeta.IsReplacement(change.Updates) && change.addsSnapshots() &&
		change.createdVersionOf(s.current)
	if isResentReplacement || change.hasSnapshotsIn(s.current) {
		return nil
	}
	if err := change.checkExpiryAcrossGap(s.current); err != nil {
		return err
	}
	s.updates = change.Updates
	if len(change.Requirements) > 0 {
		s.fileID = change.newFileID()
	}
	if s.order == flushBeforeRollback {
		change = change.withCurrentMainAssertion(s.current)
	}
	if err := c.checkOrRebase(ctx, change, s); err != nil {
		return err
	}
	return c.restoreConvertedDeletes(ctx, s)
}

func (change Change) addsSnapshots() bool {
	return slices.ContainsFunc(change.Updates, isAddSnapshot)
}

func isAddSnapshot(u tablemeta.Update) bool { return u.Action == tablemeta.ActionAddSnapshot }

// PatchProperties sets properties, and removes those whose value is nil. Setting format-version upgrades the table.
func (c *Catalog) PatchProperties(
	ctx context.Context, id ident.Table, patch map[string]*string, extra ...db.Statement,
) (*Table, error) {
	set := map[string]string{}
	updates := []tablemeta.Update{tablemeta.SetProperties(set)}
	for _, key := range slices.Sorted(maps.Keys(patch)) {
		switch value := patch[key]; {
		case key == "":
			return nil, fault.New(fault.Invalid, "a property's name cannot be empty")
		case value == nil:
			updates = append(updates, tablemeta.RemoveProperties(key))
		case key == tablemeta.PropFormatVersion:
			version, err := strconv.Atoi(*value)
			if err != nil {
				return nil, fault.New(fault.Invalid, "format-version must be a number, not %q", *value)
			}
			updates = append(updates, tablemeta.UpgradeFormatVersion(version))
		case tablemeta.IsReserved(key):
			return nil, fault.New(fault.Invalid,
				"the property %s is derived from the table's metadata, and cannot be set", key)
		default:
			set[key] = *value
		}
	}
	return c.Commit(ctx, Change{Ident: id, Updates: updates}, extra...)
}
