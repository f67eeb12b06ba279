package handlers

import (
	"net/http"
	"strings"

	"github.com/restcatalog/restcatalog/internal/auth"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/metadata/delegation"
)

func (s *Server) credentialRoutes() []route {
	return []route{
		{
			method: "GET", pattern: standardTable + "/credentials", operation: "load_credentials",
			access: requireOnTable(auth.Read), serve: s.loadCredentials,
		},
		{
			method: "POST", pattern: standardTable + "/sign", operation: "sign_request",
			access: requireOnTable(auth.Read), serve: s.signRequest,
		},
	}
}

// getStorageAccess returns the storage configuration and credentials for a table response. If a change has already been
// applied, ignore the error and send the response without them.
func (s *Server) getStorageAccess(
	r *http.Request, id ident.Table, location string, staged bool,
) (delegation.StorageAccess, error) {
	if storage.IsLocal(location) {
		return delegation.StorageAccess{}, nil
	}
	requested := strings.Join(r.Header.Values("X-Iceberg-Access-Delegation"), ",")
	return s.services.Delegation.StorageAccess(r.Context(), delegation.AccessRequest{
		Table: id, Location: location, Staged: staged,
		Requested: storage.Delegation{
			Credentials: strings.Contains(requested, "vended-credentials"),
			Signing:     strings.Contains(requested, "remote-signing"),
		},
	})
}

func (s *Server) loadCredentials(w http.ResponseWriter, r *http.Request) error {
	credentials, err := s.services.Delegation.RefreshCredentials(r.Context(), parseTable(r))
	w.Header().Set("Cache-Control", "no-store")
	return writeResult(w, map[string]any{"storage-credentials": credentials}, err)
}

func (s *Server) signRequest(w http.ResponseWriter, r *http.Request) error {
	var request storage.SignRequest
	if err := readJSON(r, &request); err != nil {
		return err
	}
	signature, err := s.services.Delegation.SignRequest(r.Context(), parseTable(r), request)
	// "private" lets Java use a signature again for the same method and URI, which is safe only for reads.
	w.Header().Set("Cache-Control", "no-cache")
	if err == nil && (request.Method == http.MethodGet || request.Method == http.MethodHead) {
		w.Header().Set("Cache-Control", "private")
	}
	return writeResult(w, signature, err)
}
