package joinplan

import (
	"context"
	"fmt"

	"github.com/restcatalog/restcatalog/pruning"
	"github.com/restcatalog/restcatalog/runtimefilter"
)

const (
	// smallKeyCount is the key count up to which a build side is always accepted.
	smallKeyCount = 10_000
	// minProbeRowsPerKey is the ratio of probe rows to keys below which a filter costs more than it saves.
	minProbeRowsPerKey = 2
	// maxPassFraction is the fraction of probe rows above which a large filter costs more than it saves.
	maxPassFraction = 0.8
	// bytesPerKey estimates the memory of one key in the key set, the bloom filter and the planner's filter.
	bytesPerKey = 160

	sampledRowGroups = 16
)

// costLimits determines when a build side is too large to be worth filtering on.
type costLimits struct {
	probeRows int64
	maxBytes  int64
}

func (l costLimits) maxKeys() int64 {
	return max(smallKeyCount, min(l.probeRows/minProbeRowsPerKey, l.maxBytes/bytesPerKey))
}

// getDeclineReason returns why a build side of at least this size is declined, or "" if it is accepted.
func (l costLimits) getDeclineReason(keyCount int, bytes int64) string {
	switch {
	case bytes > l.maxBytes || (keyCount > smallKeyCount && int64(keyCount)*bytesPerKey > l.maxBytes):
		return fmt.Sprintf("the build side is too large: its %d or more keys need more memory than --memory-limit "+
			"leaves a join plan", keyCount)
	case int64(keyCount) > l.maxKeys():
		return fmt.Sprintf(
			"the build side is too large to pay off: it has %d or more keys, and the probe at most %d rows",
			keyCount, l.probeRows)
	default:
		return ""
	}
}

// estimatePassFraction estimates the fraction of the tasks' rows that keys passes, from a sample of their row groups.
func (s *Service) estimatePassFraction(
	ctx context.Context, probe *boundSide, tasks []pruning.Task, keys *runtimefilter.Filter,
) (float64, error) {
	scan, err := s.openKeyScan(probe)
	if err != nil {
		return 0, err
	}
	var passedRows, sampledRows int64
	for rows, err := range scan.SampleRowGroups(ctx, tasks, sampledRowGroups) {
		if err != nil {
			return 0, err
		}
		sampledRows += rows.NumRows()
		passedRows += filterRows(rows, keys, probe.key.FieldID).NumRows()
	}
	return float64(passedRows) / float64(max(sampledRows, 1)), nil
}
