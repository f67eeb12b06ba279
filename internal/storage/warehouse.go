package storage

import (
	"context"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"sync/atomic"

	"github.com/prometheus/client_golang/prometheus"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// Config lists the locations that tables may use.
type Config struct {
	// Root is the warehouse: a directory, which is created if missing, or a URI.
	Root string
	// Allowed lists other prefixes that tables may be stored under and read from.
	Allowed []string
	// Objects serves every path that is not local. It may be nil if all are.
	Objects FS
	// Registerer receives the metrics. It may be nil.
	Registerer prometheus.Registerer
}

// Warehouse is all the storage that the server may access.
type Warehouse struct {
	root    string
	allowed []string
	local   *local
	objects FS
	hook    atomic.Pointer[Hook]
	metrics *metrics
}

// New checks the configuration and returns its warehouse.
func New(config Config) (*Warehouse, error) {
	w := &Warehouse{local: &local{}, objects: config.Objects, metrics: newMetrics(config.Registerer)}
	var prefixes []string
	for _, prefix := range append([]string{config.Root}, config.Allowed...) {
		prefix, err := NormalizeSetting(prefix)
		if err != nil {
			return nil, err
		}
		if name, ok := LocalPath(prefix); ok {
			w.local.roots = append(w.local.roots, name)
		} else if w.objects == nil {
			return nil, fmt.Errorf("no object store is set up for %s", prefix)
		}
		prefixes = append(prefixes, prefix)
	}
	w.root, w.allowed = prefixes[0], prefixes[1:]
	if name, ok := LocalPath(w.root); ok {
		if err := os.MkdirAll(name, 0o777); err != nil {
			return nil, fmt.Errorf("create the warehouse: %w", err)
		}
	}
	return w, nil
}

// NormalizeSetting is Normalize for an operator's input, which may be a relative directory.
func NormalizeSetting(prefix string) (normalized string, err error) {
	if prefix == "" {
		return "", fault.New(fault.Invalid, "the warehouse and each allowed location must be a directory or a URI, not empty")
	}
	if !strings.Contains(prefix, ":/") {
		if prefix, err = filepath.Abs(prefix); err != nil {
			return "", err
		}
	}
	return Normalize(prefix)
}

// Root returns the warehouse's normalized location.
func (w *Warehouse) Root() string { return w.root }

// CheckLocation returns the normalized form of a table or view location that a
// user requested. It refuses one that is neither strictly inside the warehouse
// nor under an allowed prefix, and one reached through a symbolic link. The
// caller checks that it overlaps no other table's, by Within and Ancestors.
func (w *Warehouse) CheckLocation(ctx context.Context, location string) (string, error) {
	normalized, err := Normalize(location)
	switch {
	case err != nil:
		return "", err
	case Within(normalized, w.root):
		return "", fault.New(fault.Forbidden, "the location %s would hold the whole warehouse", location)
	case !w.isAllowed(normalized):
		return "", fault.New(fault.Forbidden, "the location %s is outside the warehouse; start the server with --allow-location to permit it", location)
	case IsLocal(normalized):
		resolved, err := w.local.resolve(ctx, Join(normalized, "metadata"), false)
		if err == nil {
			resolved.close()
		} else if !fault.Is(err, fault.NotFound) {
			return "", err
		}
	}
	return normalized, nil
}

func (w *Warehouse) isAllowed(normalized string) bool {
	return Within(w.root, normalized) || withinAny(w.allowed, normalized)
}

func withinAny(directories []string, normalized string) bool {
	return slices.ContainsFunc(directories, func(directory string) bool { return Within(directory, normalized) })
}

// InOtherTable reports whether a normalized path lies in another live table's location.
type InOtherTable func(ctx context.Context, path string) (bool, error)

// Scoped returns the files of the table at location. It writes, lists and
// removes only below that location. It also reads under the allowed prefixes,
// except paths for which inOtherTable, which may be nil, returns true.
func (w *Warehouse) Scoped(location string, inOtherTable InOtherTable) FS {
	own, locationErr := Normalize(location)
	return &checkedFS{w, func(ctx context.Context, op Op, normalized string) error {
		switch {
		case locationErr != nil:
			return locationErr
		case Within(own, normalized):
			return nil
		case !op.isRead():
			return fault.New(fault.Forbidden, "%s is outside the table's location %s, and the server changes files only there", normalized, own)
		case !withinAny(w.allowed, normalized):
			return fault.New(fault.Forbidden, "%s is outside the table's location %s; start the server with --allow-location to permit reading it", normalized, own)
		case inOtherTable == nil:
			return nil
		}
		foreign, err := inOtherTable(ctx, normalized)
		if err == nil && foreign {
			return fault.New(fault.Forbidden, "%s belongs to another table", normalized)
		}
		return err
	}}
}

// Unscoped returns everything in the warehouse and under the allowed prefixes.
// It is for a file whose table is not known yet, such as one being registered.
func (w *Warehouse) Unscoped() FS {
	return &checkedFS{w, func(context.Context, Op, string) error { return nil }}
}
