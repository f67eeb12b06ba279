package retention

import (
	"cmp"
	"context"
	"math"
	"slices"
	"strconv"
	"time"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

const defaultMaxAge = 5 * 24 * time.Hour

// Rules are the retention settings for the refs that have none of their own.
type Rules struct {
	MaxAgeMS, MaxRefAgeMS, MinKept int64
	// IsConfigured is true if the table or the server sets the maximum age, which enables automatic expiry.
	IsConfigured bool
}

// ParseRules returns a table's rules. serverMaxAge, unless 0, applies if the table sets no age.
func ParseRules(table *tablemeta.Metadata, serverMaxAge time.Duration) (Rules, error) {
	_, isSet := table.Properties[tablemeta.PropMaxSnapshotAge]
	rules := Rules{
		MaxAgeMS: cmp.Or(serverMaxAge, defaultMaxAge).Milliseconds(), MaxRefAgeMS: math.MaxInt64, MinKept: 1,
		IsConfigured: isSet || serverMaxAge > 0,
	}
	fields := map[string]*int64{
		tablemeta.PropMaxSnapshotAge: &rules.MaxAgeMS,
		tablemeta.PropMinSnapshots:   &rules.MinKept,
		tablemeta.PropMaxRefAge:      &rules.MaxRefAgeMS,
	}
	for key, field := range fields {
		text, isSet := table.Properties[key]
		if !isSet {
			continue
		}
		// Falling back on a default could expire what the user meant to keep.
		value, err := strconv.ParseInt(text, 10, 64)
		if err != nil || value < 0 {
			return Rules{}, fault.New(fault.Conflict, "the table property %s must be a whole number, not %q", key, text)
		}
		*field = value
	}
	return rules, nil
}

// Expiry is the history that rules do not keep.
type Expiry struct {
	DryRun      bool     `json:"dry-run"`
	Snapshots   int      `json:"expired-snapshots"`
	RemovedRefs []string `json:"removed-refs"`
	// FreedBytes estimates, from snapshot summaries, the data that only the expired snapshots reference.
	FreedBytes int64 `json:"freed-bytes"`

	ids []int64
}

// PlanThinning is PlanExpiry for a table whose history does not expire by age.
func PlanThinning(table *tablemeta.Metadata, pinned []int64) Expiry {
	return newExpiry(table, table.FilterRemovable(table.ListThinnable(), pinned), []string{})
}

// PlanExpiry applies rules at the given time, and thins the server's own snapshots. A snapshot's age counts from when
// it stopped being the head, since a scan may have started from it until then. Pinned snapshots are retained.
func PlanExpiry(table *tablemeta.Metadata, rules Rules, pinned []int64, now time.Time) Expiry {
	supersededMS := table.SupersededTimes()
	getAge := func(s *tablemeta.Snapshot) int64 { return max(now.UnixMilli()-supersededMS[s.ID], 0) }
	removedRefs, kept, onBranch := []string{}, map[int64]bool{}, map[int64]bool{}
	for name, ref := range table.Refs {
		head, isMain := table.SnapshotByID(ref.SnapshotID), name == tablemeta.MainBranch
		if head == nil || (!isMain && now.UnixMilli()-head.TimestampMS > cmp.Or(ref.MaxRefAgeMS, rules.MaxRefAgeMS)) {
			removedRefs = append(removedRefs, name)
			continue
		}
		kept[head.ID] = true
		if ref.Type != tablemeta.Branch {
			continue
		}
		history := table.Ancestors(head)
		if isMain {
			history = slices.Values(table.MainHistory())
		}
		minKept := cmp.Or(int64(ref.MinSnapshotsToKeep), rules.MinKept)
		maxAgeMS := cmp.Or(ref.MaxSnapshotAgeMS, rules.MaxAgeMS)
		count := int64(0)
		for s := range history {
			count++
			kept[s.ID] = kept[s.ID] || count <= minKept || getAge(s) < maxAgeMS
			onBranch[s.ID] = true
		}
	}
	slices.Sort(removedRefs)

	thinned := map[int64]bool{}
	for _, id := range table.ListThinnable() {
		thinned[id] = true
	}
	var ids []int64
	for _, s := range table.Snapshots {
		isStaged := !onBranch[s.ID] && getAge(s) < rules.MaxAgeMS
		if thinned[s.ID] || (!kept[s.ID] && !isStaged) {
			ids = append(ids, s.ID)
		}
	}
	return newExpiry(table, table.FilterRemovable(ids, pinned), removedRefs)
}

func newExpiry(table *tablemeta.Metadata, ids []int64, removedRefs []string) Expiry {
	expiry := Expiry{Snapshots: len(ids), RemovedRefs: removedRefs, ids: ids}
	expired := make(map[int64]bool, len(ids))
	for _, id := range ids {
		expired[id] = true
	}
	// The files that a snapshot removed are unreferenced once all earlier snapshots have expired.
	history := table.MainHistory()
	for index := len(history) - 1; index > 0 && expired[history[index].ID]; index-- {
		removedBytes, _ := strconv.ParseInt(history[index-1].Summary["removed-files-size"], 10, 64)
		expiry.FreedBytes += max(removedBytes, 0)
	}
	return expiry
}

// ExpireOptions adjust one expiry.
type ExpireOptions struct {
	// ServerMaxAge is as for ParseRules.
	ServerMaxAge time.Duration
	// OlderThan and RetainLast, if set, override the table's properties.
	OlderThan  *time.Duration
	RetainLast int64
	DryRun     bool
	// Automatic limits the expiry to thinning, unless Rules.IsConfigured is true at commit time.
	Automatic bool
}

// Expire removes the refs and snapshots that the table's rules do not keep. It waits for no flush.
func (c *Collector) Expire(ctx context.Context, table *metadata.Table, options ExpireOptions) (Expiry, error) {
	var expiry Expiry
	_, err := c.Catalog.UpdateWithoutFlush(ctx, table, func(current *metadata.Table) ([]tablemeta.Update, error) {
		rules, err := ParseRules(current.Metadata, options.ServerMaxAge)
		if err = cmp.Or(RequireGCEnabled(current), err); err != nil {
			return nil, err
		}
		pinned, err := c.Catalog.ListPinned(ctx, current)
		if err != nil {
			return nil, err
		}
		if options.OlderThan != nil {
			rules.MaxAgeMS = options.OlderThan.Milliseconds()
		}
		rules.MinKept = cmp.Or(options.RetainLast, rules.MinKept)
		if options.Automatic && !rules.IsConfigured {
			expiry = PlanThinning(current.Metadata, pinned)
		} else {
			expiry = PlanExpiry(current.Metadata, rules, pinned, time.Now())
		}
		expiry.DryRun = options.DryRun
		if options.DryRun {
			return nil, nil
		}
		var updates []tablemeta.Update
		for _, name := range expiry.RemovedRefs {
			updates = append(updates, tablemeta.RemoveRef(name))
		}
		if len(expiry.ids) > 0 {
			updates = append(updates, tablemeta.RemoveSnapshots(expiry.ids...))
		}
		return updates, nil
	})
	return expiry, err
}
