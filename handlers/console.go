package handlers

import (
	"cmp"
	"net/http"

	"github.com/restcatalog/restcatalog/handlers/console"
	"github.com/restcatalog/restcatalog/internal/auth"
)

func (s *Server) consoleRoutes() []route {
	return []route{
		{method: "GET", pattern: "/", operation: "console", access: allowPublic, serve: serveConsole},
		{method: "GET", pattern: "/console/{file}", operation: "console", access: allowPublic, serve: serveConsole},
		{
			method: "GET", pattern: apiTable + "/layout", operation: "table_layout",
			access: requireOnTable(auth.Read), serve: s.getTableLayout,
		},
	}
}

func serveConsole(w http.ResponseWriter, r *http.Request) error {
	if console.Serve(w, r, cmp.Or(getPathParam(r, "file"), "page.html")) {
		return nil
	}
	return serveNotFound(w, r)
}

func (s *Server) getTableLayout(w http.ResponseWriter, r *http.Request) error {
	layout, err := s.services.Reader.GetLayout(r.Context(), parseTable(r))
	return writeResult(w, layout, err)
}
