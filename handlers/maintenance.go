package handlers

import (
	"cmp"
	"net/http"
	"strings"
	"time"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/duration"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/maintenance"
)

func (s *Server) maintenanceRoutes() []route {
	write := requireOnTable(auth.Write)
	return []route{
		{
			method: "GET", pattern: apiTable, operation: "table_health",
			access: requireOnTable(auth.Read), serve: s.getTableHealth,
		},
		{
			method: "GET", pattern: "/api/v1/tables", operation: "list_table_health",
			access: authorizeInHandler, serve: s.listTableHealth,
		},
		{
			method: "POST", pattern: apiTable + "/compact", operation: "compact",
			access: write, serve: s.serveMaintenanceAction(maintenance.Compact, "where"),
		},
		{
			method: "POST", pattern: apiTable + "/expire", operation: "expire",
			access: write, serve: s.serveMaintenanceAction(maintenance.Expire, "older-than", "retain-last"),
		},
		{
			method: "POST", pattern: apiTable + "/cleanup", operation: "cleanup",
			access: write, serve: s.serveMaintenanceAction(maintenance.Cleanup, "older-than", "force"),
		},
		{
			method: "POST", pattern: apiTable + "/checkpoint", operation: "checkpoint",
			access: write, serve: s.serveMaintenanceAction(maintenance.Checkpoint),
		},
		{
			method: "POST", pattern: "/api/v1/checkpoint", operation: "checkpoint_all",
			access: authorizeInHandler, serve: s.checkpointAll,
		},
		{
			method: "POST", pattern: apiTable + "/pause", operation: "pause_table",
			access: write, serve: s.pauseMaintenance,
		},
		{
			method: "POST", pattern: apiTable + "/resume", operation: "resume_table",
			access: write, serve: s.resumeMaintenance,
		},
		{
			method: "POST", pattern: "/api/v1/pause", operation: "pause_catalog",
			access: requireOnCatalog(auth.Write), serve: s.pauseMaintenance,
		},
		{
			method: "POST", pattern: "/api/v1/resume", operation: "resume_catalog",
			access: requireOnCatalog(auth.Write), serve: s.resumeMaintenance,
		},
	}
}

func (s *Server) getTableHealth(w http.ResponseWriter, r *http.Request) error {
	health, err := s.services.Maintenance.DescribeTable(r.Context(), parseTable(r))
	return writeResult(w, health, err)
}

const maxTablesPage = 1000

func (s *Server) listTableHealth(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r, "namespace", "limit", "page-token")
	namespace, limit, caller := ident.ParseNamespace(q.Get("namespace")), q.Int("limit", 100), auth.FromContext(r.Context())
	if q.Err() != nil {
		return q.Err()
	}
	if limit < 1 || limit > maxTablesPage {
		return fault.New(fault.Invalid, "limit must be from 1 to %d", maxTablesPage)
	}
	page, err := s.services.Maintenance.List(r.Context(), int(limit), q.Get("page-token"), func(id ident.Table) bool {
		return namespace.Contains(id.Namespace) && caller.Can(auth.Read, auth.Table(id))
	})
	return writeResult(w, page, err)
}

// parseDurationParam parses a duration parameter, or returns nil if it is absent.
func parseDurationParam(q *query, name string) *time.Duration {
	return parseParam(q, name, nil, func(text string) (*time.Duration, error) {
		value, err := duration.Parse(text)
		return &value, err
	}, duration.Syntax)
}

// serveMaintenanceAction serves an action that takes the given parameters, in addition to dry-run and wait.
func (s *Server) serveMaintenanceAction(action maintenance.Action, parameters ...string) handler {
	known := append([]string{"dry-run", "wait"}, parameters...)
	return func(w http.ResponseWriter, r *http.Request) error {
		q := parseQuery(r, known...)
		call := maintenance.Call{
			DryRun: q.Bool("dry-run", false), Where: q.Get("where"), Force: q.Bool("force", false),
			OlderThan: parseDurationParam(q, "older-than"), RetainLast: q.Int("retain-last", 0),
		}
		if q.Has("retain-last") && call.RetainLast < 1 {
			q.fail("retain-last must be at least 1")
		}
		return startJob(w, r, q, func(wait bool) (*jobs.Job, error) {
			return s.services.Maintenance.Start(r.Context(), action, parseTable(r), call, wait)
		})
	}
}

func (s *Server) checkpointAll(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r, "dry-run", "wait", "namespace")
	namespace, call := ident.ParseNamespace(q.Get("namespace")), maintenance.Call{DryRun: q.Bool("dry-run", false)}
	if err := auth.Require(r.Context(), auth.Write, auth.Namespace(namespace)); err != nil {
		return err
	}
	return startJob(w, r, q, func(wait bool) (*jobs.Job, error) {
		return s.services.Maintenance.StartCheckpoints(r.Context(), namespace, call, wait)
	})
}

// startJob responds with a job's result, or under wait=false with the job.
func startJob(w http.ResponseWriter, r *http.Request, q *query, start func(wait bool) (*jobs.Job, error)) error {
	wait := q.Bool("wait", true)
	if err := requireEmptyBody(r, q); err != nil {
		return err
	}
	job, err := start(wait)
	switch {
	case err != nil:
		return err
	case wait:
		return writeJSON(w, http.StatusOK, job.Result)
	}
	w.Header().Set("Location", "/api/v1/jobs/"+job.ID)
	return writeJSON(w, http.StatusAccepted, job)
}

// requireEmptyBody returns the query's error, or an error if there is a body: a dry-run sent there must not be ignored.
func requireEmptyBody(r *http.Request, q *query) error {
	body, err := readBody(r)
	if err != nil {
		return err
	}
	if text := strings.TrimSpace(string(body)); text != "" && text != "{}" {
		q.fail("this call takes no body; put its parameters in the query")
	}
	return q.Err()
}

const maxPauseDuration = 365 * 24 * time.Hour

func (s *Server) pauseMaintenance(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r, "for")
	pauseDuration := cmp.Or(parseDurationParam(q, "for"), new(time.Hour))
	if *pauseDuration == 0 || *pauseDuration > maxPauseDuration {
		q.fail("for must be more than 0s and at most 365d")
	}
	if err := requireEmptyBody(r, q); err != nil {
		return err
	}
	paused, err := s.services.Maintenance.Pause(r.Context(), parseTable(r), *pauseDuration)
	return writeResult(w, paused, err)
}

func (s *Server) resumeMaintenance(w http.ResponseWriter, r *http.Request) error {
	paused, err := s.services.Maintenance.Pause(r.Context(), parseTable(r), 0)
	return writeResult(w, paused, err)
}
