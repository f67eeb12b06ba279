package maintenance

import (
	"context"
)

// checkAmbiguity reports the current data files that engines may read differently, which compaction skips.
func (c *tableCheck) checkAmbiguity(ctx context.Context) error {
	ambiguous, err := c.compactor.FindAmbiguousFiles(ctx, c.table, maxProblems+1)
	for _, file := range ambiguous {
		c.addProblem("%s: %s", file.Path, file.Reason)
	}
	return err
}
