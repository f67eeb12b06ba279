// Package restplan implements the REST protocol's server-side scan planning.
//
// A plan is completed synchronously and returned in pages of bounded size. Its id encodes the snapshot, the schema and
// the request, and a plan task adds a cursor, so any server can recompute any page. Ids are not secrets: an id grants
// no access that a new plan of the same table would not.
package restplan

import (
	"context"
	"time"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/pruning"
)

// Service implements the four planning operations. It is safe for concurrent use.
type Service struct {
	DB      *db.DB
	Planner *pruning.Planner
	Tables  *metadata.Catalog
	Memory  *memory.Budget
}

// Client specifies the task encoding that a caller needs. The zero Client is an unidentified one, which may be Spark.
type Client struct {
	// Java and Python identify Iceberg's Java library and PyIceberg.
	Java, Python bool
	// Residuals sets each task's residual filter to the request's filter instead of true.
	Residuals bool
}

// Start plans a scan, and returns its first page.
func (s *Service) Start(ctx context.Context, table *metadata.Table, request Request, client Client) (*Page, error) {
	token, err := newPlanToken(table, request, time.Now())
	if err != nil {
		return nil, err
	}
	page, err := s.buildPage(ctx, table, token, pruning.Cursor{}, client, false)
	if err != nil {
		return nil, err
	}
	id, err := s.encodePlanID(ctx, token)
	if err != nil {
		return nil, err
	}
	page.finish(`"status":"completed","plan-id":"`+id+`",`, id)
	return page, nil
}

// Result returns a plan's first page again, or the status "cancelled".
func (s *Service) Result(ctx context.Context, table *metadata.Table, id string, client Client) (*Page, error) {
	token, cancelled, err := s.decodePlanID(ctx, table, id, fault.NoSuchPlan)
	if err != nil {
		return nil, err
	}
	if cancelled {
		return &Page{head: []byte(`{"status":"cancelled"}`)}, nil
	}
	page, err := s.buildPage(ctx, table, token, pruning.Cursor{}, client, true)
	if err != nil {
		return nil, err
	}
	page.finish(`"status":"completed",`, id)
	return page, nil
}

// Tasks returns the page that planTask identifies.
func (s *Service) Tasks(ctx context.Context, table *metadata.Table, planTask string, client Client) (*Page, error) {
	id, from, ok := parsePlanTask(planTask)
	if !ok {
		return nil, fault.New(fault.NoSuchPlanTask, "%s has no such plan task", table.Ident)
	}
	token, cancelled, err := s.decodePlanID(ctx, table, id, fault.NoSuchPlanTask)
	if err != nil {
		return nil, err
	}
	if cancelled {
		return nil, fault.New(fault.NoSuchPlanTask, "the plan was cancelled")
	}
	page, err := s.buildPage(ctx, table, token, from, client, false)
	if err != nil {
		return nil, err
	}
	page.finish("", id)
	return page, nil
}

// Cancel cancels a plan on every server.
func (s *Service) Cancel(ctx context.Context, table *metadata.Table, id string) error {
	token, err := parsePlanID(table, id, fault.NoSuchPlan)
	if err != nil {
		return err
	}
	_, err = s.DB.Exec(ctx, `INSERT INTO scan_plans (id, cancelled, expires_at) VALUES ($1, TRUE, $2)
		ON CONFLICT (id) DO UPDATE SET cancelled = TRUE, request = NULL`, token.getStorageKey(), token.ExpiresMS)
	return err
}

// DeleteExpired deletes the records of expired plans.
func (s *Service) DeleteExpired(ctx context.Context) error {
	_, err := s.DB.Exec(ctx, `DELETE FROM scan_plans WHERE expires_at < $1`, time.Now().UnixMilli())
	return err
}

// LoadTable returns the table for a request. A plan of the current state flushes first, as a load does.
func (s *Service) LoadTable(ctx context.Context, id ident.Table, request Request) (*metadata.Table, error) {
	if request.ReadsCurrent() {
		return s.Tables.LoadFlushed(ctx, id)
	}
	return s.Tables.LoadTable(ctx, id)
}
