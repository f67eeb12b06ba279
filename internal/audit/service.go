package audit

import (
	"context"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
)

// Service serves the audit feed.
type Service struct{ DB *db.DB }

// ListEvents validates after and limit, and returns the page of events that is visible to the caller in ctx.
func (s Service) ListEvents(ctx context.Context, after, limit int64) (Page, error) {
	if after < 0 || limit < 1 || limit > MaxPage {
		return Page{}, fault.New(fault.Invalid, "after must not be negative, and limit must be from 1 to %d", MaxPage)
	}
	return Read(ctx, s.DB, after, limit)
}
