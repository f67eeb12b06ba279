// Package importer registers another Iceberg REST catalog's namespaces, tables
// and views with a restcatalog server, in place.
//
// It only reads from the source, and copies no file. It keeps no state either:
// each run compares the two catalogs, so running it again resumes, and reports
// what has changed since.
package importer

import (
	"context"
	"errors"
	"fmt"
	"net/http"
	"sync"

	"golang.org/x/sync/errgroup"

	"github.com/restcatalog/restcatalog/cmd/restcatalog/apiclient"
	"github.com/restcatalog/restcatalog/internal/ident"
)

const (
	parallelism         = 8
	maintenanceProperty = "restcatalog.maintenance"
)

// Options configure an import.
type Options struct {
	From, To apiclient.Endpoint
	// FromWarehouse is the warehouse parameter of the source's config route. It may be empty.
	FromWarehouse string
	// Namespace, if set, limits the import to that namespace and its descendants.
	Namespace ident.Namespace
	// DryRun reports what would be done.
	DryRun bool
	// Update registers again the tables that changed only in the source.
	Update bool
	// Adopt turns maintenance on for the tables that are up to date with the source.
	Adopt bool
}

// Kind is the type of catalog object that an Item describes.
type Kind string

// The kinds of item.
const (
	Namespace Kind = "namespace"
	Table     Kind = "table"
	View      Kind = "view"
)

// Outcome is the result of importing one item.
type Outcome string

// The outcomes.
const (
	Imported  Outcome = "imported"
	Unchanged Outcome = "unchanged"
	Updated   Outcome = "updated"
	// Ahead has changed here since its import, and not in the source.
	Ahead Outcome = "ahead"
	// Changed has changed in the source since its import, and not here.
	Changed Outcome = "changed"
	// Diverged differs, and neither version is known to follow the other.
	Diverged Outcome = "diverged"
	// Conflict has the name of a different table or view in the target.
	Conflict Outcome = "conflict"
	Failed   Outcome = "failed"
)

// NeedsAttention reports whether the source holds something that the target still lacks.
func (o Outcome) NeedsAttention() bool {
	return o == Changed || o == Diverged || o == Conflict || o == Failed
}

// Item is the report on one namespace, table or view.
type Item struct {
	Kind      Kind            `json:"kind"`
	Namespace ident.Namespace `json:"namespace"`
	Name      string          `json:"name,omitempty"`
	Outcome   Outcome         `json:"outcome"`
	Adopted   bool            `json:"adopted,omitempty"`
	Detail    string          `json:"detail,omitempty"`
}

type importRun struct {
	Options
	from, to *client
	workers  errgroup.Group
	visited  map[string]bool

	mu     sync.Mutex
	onItem func(Item)
}

// Run imports, and calls report for each item, one at a time. An item's failure
// is in its report; the error is for a run that could not start or continue.
func Run(ctx context.Context, options Options, report func(Item)) (err error) {
	r := &importRun{Options: options, onItem: report, visited: map[string]bool{}}
	if r.from, err = connect(ctx, options.From, options.FromWarehouse); err != nil {
		return fmt.Errorf("the source catalog: %w", err)
	}
	if r.to, err = connect(ctx, options.To, ""); err != nil {
		return fmt.Errorf("the restcatalog server: %w", err)
	}
	r.workers.SetLimit(parallelism)
	if len(options.Namespace) > 0 {
		r.visit(ctx, options.Namespace)
	} else {
		err = r.visitChildren(ctx, nil)
	}
	return errors.Join(err, r.workers.Wait(), ctx.Err())
}

func (r *importRun) report(item Item, err error) {
	if err != nil {
		item.Outcome, item.Detail = Failed, err.Error()
	}
	r.mu.Lock()
	defer r.mu.Unlock()
	r.onItem(item)
}

func (r *importRun) visitChildren(ctx context.Context, parent ident.Namespace) error {
	path := r.from.base + "/namespaces?"
	if len(parent) > 0 {
		path += "parent=" + r.from.escapeNamespace(parent) + "&"
	}
	children, err := r.from.list(ctx, path)
	for _, child := range children.Namespaces {
		// A catalog with flat namespaces may ignore the parent and list them all.
		if parent.Contains(child) && !r.visited[child.Key()] && ctx.Err() == nil {
			r.visit(ctx, child)
		}
	}
	return err
}

func (r *importRun) visit(ctx context.Context, namespace ident.Namespace) {
	r.visited[namespace.Key()] = true
	item := Item{Kind: Namespace, Namespace: namespace}
	var err error
	if item.Outcome, err = r.importNamespace(ctx, namespace); err == nil {
		err = errors.Join(r.visitAll(ctx, Table, namespace), r.visitAll(ctx, View, namespace), r.visitChildren(ctx, namespace))
	}
	r.report(item, err)
}

func (r *importRun) importNamespace(ctx context.Context, namespace ident.Namespace) (Outcome, error) {
	var source struct {
		Namespace  ident.Namespace   `json:"namespace"`
		Properties map[string]string `json:"properties"`
	}
	if err := namespace.Validate(); err != nil {
		return Failed, err
	}
	if err := r.from.call(ctx, http.MethodGet, r.from.getNamespacePath(namespace), nil, &source); err != nil {
		return Failed, fmt.Errorf("the source returned %w", err)
	}
	target := struct{ Properties map[string]string }{}
	err := r.to.call(ctx, http.MethodGet, r.to.getNamespacePath(namespace), nil, &target)
	if apiclient.HasStatus(err, http.StatusNotFound) {
		source.Namespace = namespace
		return Imported, r.sendChange(ctx, http.MethodPost, r.to.base+"/namespaces", source)
	}
	// A namespace that was made as the parent of another has no properties yet.
	if err != nil || len(target.Properties) > 0 || len(source.Properties) == 0 {
		return Unchanged, err
	}
	return Imported, r.sendChange(ctx, http.MethodPost, r.to.getNamespacePath(namespace)+"/properties", map[string]any{"updates": source.Properties})
}

// sendChange sends every request that writes, and nothing in a dry run.
func (r *importRun) sendChange(ctx context.Context, method, path string, body any) error {
	if r.DryRun {
		return nil
	}
	return r.to.call(ctx, method, path, body, nil)
}

func (r *importRun) visitAll(ctx context.Context, kind Kind, namespace ident.Namespace) error {
	found, err := r.from.list(ctx, r.from.getNamespacePath(namespace)+"/"+string(kind)+"s?")
	if kind == View && apiclient.HasStatus(err, http.StatusNotFound, http.StatusMethodNotAllowed, http.StatusNotAcceptable, http.StatusNotImplemented) {
		return nil // the source has no views
	} else if err != nil {
		return fmt.Errorf("listing %ss, the source returned %w", kind, err)
	}
	for _, id := range found.Identifiers {
		if ctx.Err() != nil {
			break
		}
		r.workers.Go(func() error {
			item := Item{Kind: kind, Namespace: namespace, Name: id.Name}
			err := r.importRelation(ctx, &item)
			r.report(item, err)
			return nil
		})
	}
	return nil
}

func (r *importRun) importRelation(ctx context.Context, item *Item) error {
	id := ident.Table{Namespace: item.Namespace, Name: item.Name}
	if err := id.Validate(); err != nil {
		return err
	}
	source, err := r.from.load(ctx, item.Kind, id)
	if err != nil {
		return fmt.Errorf("the source returned %w", err)
	} else if source.Location == "" {
		return errors.New("the source returned no metadata-location")
	}
	target, err := r.to.load(ctx, item.Kind, id)
	switch {
	case apiclient.HasStatus(err, http.StatusNotFound):
		item.Outcome = Imported
	case err != nil:
		return err
	default:
		item.Outcome, item.Detail = compareVersions(item.Kind, source, target)
	}
	if item.Outcome == Changed && r.Update {
		item.Outcome, item.Detail = Updated, ""
	}
	if item.Outcome == Imported || item.Outcome == Updated {
		if err := r.register(ctx, item, source); err != nil {
			return err
		}
		target = source
	}
	if !r.Adopt || item.Kind != Table || item.Outcome.NeedsAttention() || target.Metadata.Properties[maintenanceProperty] != "" {
		return nil
	}
	err = r.sendChange(ctx, http.MethodPatch, "/api/v1/"+id.Path()+"/properties", map[string]string{maintenanceProperty: "auto"})
	item.Adopted = err == nil
	return err
}

func compareVersions(kind Kind, source, target *relationVersion) (Outcome, string) {
	switch {
	case source.uuid() != target.uuid():
		return Conflict, "another " + string(kind) + " has this name here"
	case source.Location == target.Location:
		return Unchanged, ""
	case target.isSuccessorOf(source):
		return Ahead, ""
	case source.isSuccessorOf(target):
		return Changed, "the source has newer commits; --update takes them"
	}
	return Diverged, "the source is at " + source.Location + ", and this catalog at " + target.Location
}

func (r *importRun) register(ctx context.Context, item *Item, source *relationVersion) error {
	route, body := "/register-view", map[string]any{"name": item.Name, "metadata-location": source.Location}
	if item.Kind == Table {
		route, body["overwrite"] = "/register", item.Outcome == Updated
	}
	return r.sendChange(ctx, http.MethodPost, r.to.getNamespacePath(item.Namespace)+route, body)
}
