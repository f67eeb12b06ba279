package handlers

import (
	"net/http"
	"slices"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/jobs"
)

const maxJobsPage = 1000

func (s *Server) jobRoutes() []route {
	return []route{
		{method: "GET", pattern: "/api/v1/jobs", operation: "list_jobs", access: authorizeInHandler, serve: s.listJobs},
		{
			method: "GET", pattern: "/api/v1/jobs/{id}", operation: "get_job",
			access: authorizeInHandler, serve: s.getJob,
		},
		{
			method: "POST", pattern: "/api/v1/jobs/{id}/cancel", operation: "cancel_job",
			access: authorizeInHandler, serve: s.cancelJob,
		},
		{
			method: "DELETE", pattern: "/api/v1/jobs/{id}", operation: "delete_job",
			access: authorizeInHandler, serve: s.cancelJob,
		},
	}
}

func (s *Server) listJobs(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r, "namespace", "table", "kind", "state", "parent-id", "limit", "page-token")
	filter := jobs.Filter{
		Namespace: ident.ParseNamespace(q.Get("namespace")), TableName: q.Get("table"),
		Kind: q.Get("kind"), State: jobs.State(q.Get("state")), ParentID: q.Get("parent-id"),
		Before: q.Get("page-token"), Limit: int(q.Int("limit", 100)),
	}
	switch {
	case q.Err() != nil:
		return q.Err()
	case filter.Limit < 1 || filter.Limit > maxJobsPage:
		return fault.New(fault.Invalid, "limit must be from 1 to %d", maxJobsPage)
	case filter.State != "" && !slices.Contains(jobs.States, filter.State):
		return fault.New(fault.Invalid, "state must be one of %v", jobs.States)
	case filter.TableName != "" && len(filter.Namespace) == 0:
		return fault.New(fault.Invalid, "table= requires namespace=")
	}
	var page struct {
		Jobs []*jobs.Job `json:"jobs"`
		Next string      `json:"next-page-token,omitempty"`
	}
	var err error
	page.Jobs, err = s.services.JobService.List(r.Context(), filter)
	if len(page.Jobs) == filter.Limit {
		page.Next = page.Jobs[filter.Limit-1].ID
	}
	return writeResult(w, page, err)
}

func (s *Server) getJob(w http.ResponseWriter, r *http.Request) error {
	job, err := s.services.JobService.Get(r.Context(), getPathParam(r, "id"))
	return writeResult(w, job, err)
}

func (s *Server) cancelJob(w http.ResponseWriter, r *http.Request) error {
	job, err := s.services.JobService.Cancel(r.Context(), getPathParam(r, "id"))
	return writeResult(w, job, err)
}
