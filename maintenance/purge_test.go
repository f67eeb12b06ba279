package maintenance

import (
	"testing"
	"time"

	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/metadata"
)

func TestFailedPurgeIsRetriedWithExponentialBackoff(t *testing.T) {
	start := time.UnixMilli(0)
	var previousJobs []*jobs.Job
	var attemptMinutes []int
	for minute := range 3 * 24 * 60 {
		if now := start.Add(time.Duration(minute) * time.Minute); isPurgeDue(metadata.DroppedTable{}, previousJobs, now) {
			previousJobs = append([]*jobs.Job{{State: jobs.Failed, FinishedMs: now.UnixMilli()}}, previousJobs...)
			attemptMinutes = append(attemptMinutes, minute)
		}
	}
	require.Equal(t, []int{1, 2, 4, 8, 16, 32, 64, 128, 256, 512, 1024, 2048, 2048 + 24*60}, attemptMinutes)
	require.False(t, isPurgeDue(metadata.DroppedTable{}, []*jobs.Job{{State: jobs.Running}}, start.AddDate(1, 0, 0)))
}
