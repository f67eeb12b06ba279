package handlers

import (
	"net/http"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/maintenance"
	"github.com/restcatalog/restcatalog/pruning/restplan"
	"github.com/restcatalog/restcatalog/reader"
)

func (s *Server) planRoutes() []route {
	const planPattern = standardTable + "/plan/{plan-id}"
	read := requireOnTable(auth.Read)
	return []route{
		{
			method: http.MethodPost, pattern: standardTable + "/plan", operation: "plan_scan",
			access: read, serve: s.planScan,
		},
		{method: http.MethodGet, pattern: planPattern, operation: "fetch_plan", access: read, serve: s.fetchPlan},
		{method: http.MethodDelete, pattern: planPattern, operation: "cancel_plan", access: read, serve: s.cancelPlan},
		{
			method: http.MethodPost, pattern: standardTable + "/tasks", operation: "fetch_tasks",
			access: read, serve: s.fetchTasks,
		},
		{
			method: http.MethodGet, pattern: apiTable + "/explain", operation: "explain",
			access: read, serve: s.explain, heavy: true,
		},
		{
			method: http.MethodGet, pattern: apiTable + "/files", operation: "list_files",
			access: read, serve: s.listFiles, heavy: true,
		},
	}
}

func writePlan(w http.ResponseWriter, page *restplan.Page, err error) error {
	if err != nil {
		return err
	}
	defer page.Release()
	return writeEncodedJSON(w, http.StatusOK, page.JSON()...)
}

func (s *Server) planScan(w http.ResponseWriter, r *http.Request) error {
	var request restplan.Request
	if r.ContentLength != 0 { // the body is optional
		if err := readJSON(r, &request); err != nil {
			return err
		}
	}
	table, err := s.services.Plans.LoadTable(r.Context(), parseTable(r), request)
	if err == nil && request.SnapshotID != nil { // an engine sends no scan report for a scan that the server plans
		err = s.services.Maintenance.BeginStatement(r.Context(), table,
			maintenance.Scan{SnapshotID: *request.SnapshotID, Columns: request.Select})
	}
	if err != nil {
		return err
	}
	page, err := s.services.Plans.Start(r.Context(), table, request, detectPlanClient(r))
	return writePlan(w, page, err)
}

func (s *Server) fetchPlan(w http.ResponseWriter, r *http.Request) error {
	table, err := s.services.Tables.LoadTable(r.Context(), parseTable(r))
	if err != nil {
		return err
	}
	page, err := s.services.Plans.Result(r.Context(), table, getPathParam(r, "plan-id"), detectPlanClient(r))
	return writePlan(w, page, err)
}

func (s *Server) cancelPlan(w http.ResponseWriter, r *http.Request) error {
	table, err := s.services.Tables.LoadTable(r.Context(), parseTable(r))
	if err != nil {
		return err
	}
	return writeNoContent(w, s.services.Plans.Cancel(r.Context(), table, getPathParam(r, "plan-id")))
}

func (s *Server) fetchTasks(w http.ResponseWriter, r *http.Request) error {
	var request struct {
		PlanTask string `json:"plan-task"`
	}
	if err := readJSON(r, &request); err != nil {
		return err
	}
	if request.PlanTask == "" {
		return fault.New(fault.Invalid, "the request needs a plan-task")
	}
	table, err := s.services.Tables.LoadTable(r.Context(), parseTable(r))
	if err != nil {
		return err
	}
	page, err := s.services.Plans.Tasks(r.Context(), table, request.PlanTask, detectPlanClient(r))
	return writePlan(w, page, err)
}

func parseSelection(q *query) reader.Selection {
	return reader.Selection{At: parseVersion(q), Where: q.Get("where")}
}

func (s *Server) explain(w http.ResponseWriter, r *http.Request) error {
	q := parseQuery(r, "where", "snapshot-id", "ref", "as-of", "row-groups", "paths")
	request := reader.ExplainRequest{
		Selection: parseSelection(q), RowGroups: q.Bool("row-groups", true), Paths: q.Bool("paths", false),
	}
	if err := q.Err(); err != nil {
		return err
	}
	explanation, err := s.services.Reader.Explain(r.Context(), parseTable(r), request)
	return writeResult(w, explanation, err)
}
