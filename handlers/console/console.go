// Package console is the web console: static files that call the same API,
// with the same authentication, as any other client.
//
// The files are served as they are written, with no build step. Its content
// security policy lets a page load nothing from elsewhere and parse no text as
// markup, so that a name or a value can only ever be shown as text.
package console

import (
	"embed"
	"io/fs"
	"net/http"
	"path"
)

//go:embed assets
var assets embed.FS

const policy = "default-src 'self'; base-uri 'none'; form-action 'none'; frame-ancestors 'none'; require-trusted-types-for 'script'"

// Serve sends one of the console's files, and reports whether there is one of that name.
func Serve(w http.ResponseWriter, r *http.Request, name string) bool {
	name = path.Join("assets", path.Base(name))
	if info, err := fs.Stat(assets, name); err != nil || info.IsDir() {
		return false
	}
	w.Header().Set("Content-Security-Policy", policy)
	w.Header().Set("Cache-Control", "no-cache")
	http.ServeFileFS(w, r, assets, name)
	return true
}
