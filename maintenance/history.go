package maintenance

import (
	"context"
	"fmt"
	"math"
	"time"

	"github.com/restcatalog/restcatalog/maintenance/retention"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/metadata/tablemeta"
)

// largeMetadataBytes is the size from which health warns of a table's metadata.
const largeMetadataBytes = 32 << 20

// describeHistory fills in the fields on snapshots and metadata.
func (h *Health) describeHistory(table *metadata.Table, serverMaxAge time.Duration, now time.Time) {
	h.MetadataBytes = int64(len(table.JSON()))
	// A point for each MiB puts a table with large metadata among those that have metrics.
	h.Score += h.MetadataBytes >> 20
	if _, isSet := table.Properties[tablemeta.PropMaxSnapshots]; !isSet {
		h.Warnings = append(h.Warnings,
			fmt.Sprintf("the table keeps a snapshot for every insert, flush and compaction; set its property %s to %d",
				tablemeta.PropMaxSnapshots, tablemeta.DefaultMaxSnapshots))
	}
	if h.MetadataBytes >= largeMetadataBytes {
		h.Warnings = append(h.Warnings,
			fmt.Sprintf("the metadata takes %d MiB, and inserts are refused from %d MiB; %s",
				h.MetadataBytes>>20, metadata.MaxMetadataBytesForInsert>>20, metadata.MetadataSizeHint))
	}
	rules, err := retention.ParseRules(table.Metadata, serverMaxAge)
	if err != nil || !retention.IsGCEnabled(table.Metadata) {
		return
	}
	expiry := retention.PlanExpiry(table.Metadata, rules, nil, now)
	h.RetentionSet = rules.IsConfigured
	h.ExpirableSnapshots = expiry.Snapshots
	h.ExpirableBytes = expiry.FreedBytes
	expireAll := retention.Rules{MaxRefAgeMS: math.MaxInt64}
	h.HistoryBytes = retention.PlanExpiry(table.Metadata, expireAll, nil, now).FreedBytes
}

// queueExpiryIfDue queues a table's background expiry, and returns the next time at which one may become due. Expiry is
// a separate short job, so that neither a compaction nor a backoff delays it.
func (s *Service) queueExpiryIfDue(
	ctx context.Context, table *metadata.Table, state tableState,
) (recheckMS int64, err error) {
	rules, err := retention.ParseRules(table.Metadata, s.ExpireAfter)
	if err != nil || state.Mode != modeAuto || !retention.IsGCEnabled(table.Metadata) || len(table.Snapshots) <= 1 {
		return math.MaxInt64, nil
	}
	pinned, err := s.catalog.ListPinned(ctx, table)
	if err != nil {
		return math.MaxInt64, err
	}
	recheckMS = math.MaxInt64
	thinnedCount := retention.PlanThinning(table.Metadata, pinned).Snapshots
	isDue := table.IsThinningDue(thinnedCount)
	if rules.IsConfigured {
		// History expires in steps of a tenth of its age limit, so that a busy table does not need a commit per
		// snapshot.
		stepMS := min(max(rules.MaxAgeMS/10, s.Interval.Milliseconds()), time.Hour.Milliseconds())
		recheckMS = nowMS() + stepMS
		overdue := rules
		overdue.MaxAgeMS = min(rules.MaxAgeMS, math.MaxInt64-stepMS) + stepMS
		expiry := retention.PlanExpiry(table.Metadata, overdue, pinned, time.Now())
		isDue = isDue || len(expiry.RemovedRefs) > 0 || expiry.Snapshots > thinnedCount
	}
	switch {
	case !isDue:
		return recheckMS, nil
	case state.PausedUntilMS > 0:
		return min(recheckMS, nowMS()+pausedRecheckDelay.Milliseconds()), nil
	}
	request := buildJobRequest(Expire, table.Ident, table.UUID, Call{Automatic: true})
	request.DedupKey = table.UUID
	_, err = s.Jobs.Enqueue(ctx, request)
	return recheckMS, err
}

// pausedRecheckDelay is the maximum delay between the end of a pause and the expiry check of an unchanged table.
const pausedRecheckDelay = 10 * time.Second
