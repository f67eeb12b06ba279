package pruning

import (
	"context"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/memory"
)

const (
	// unreservedListBytes is the largest list of tasks that needs no reservation: about 2,500 files.
	unreservedListBytes = 1 << 20
	listGrowthFactor    = 8
)

// CollectReserved is Collect with the list's memory reserved until release is called. The size of the
// list is unknown beforehand, so it plans again with a larger reservation whenever one is too small.
func (p *Plan) CollectReserved(
	ctx context.Context, budget *memory.Budget, maxBytes int64,
) (tasks []Task, release func(), err error) {
	release = func() {}
	for limit := min(unreservedListBytes, maxBytes); ; {
		tasks, err = p.Collect(ctx, limit)
		if err == nil {
			return tasks, release, nil
		}
		release()
		if !fault.Is(err, fault.TooLarge) || limit == maxBytes {
			return nil, nil, err
		}
		limit = min(listGrowthFactor*limit, maxBytes)
		reservation, err := budget.ReserveAs(ctx, memory.FileList, limit, 0)
		if err != nil {
			return nil, nil, err
		}
		release = reservation.Release
	}
}
