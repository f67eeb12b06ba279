// Package fault classifies errors by what the caller can do about them.
//
// Any package may create a fault, and only the HTTP layer turns a Kind into a
// status. The text of a classified error is shown to the caller, so it names
// the cause and never holds a secret. An error with no Kind is Internal.
package fault

import (
	"errors"
	"fmt"
)

// Kind is a class of error. Its values are stored in job records, so a released one never changes.
type Kind string

// The kinds of error.
const (
	Internal          Kind = "internal"            // a bug or an unexpected failure in the server
	Invalid           Kind = "invalid"             // the request is wrong and changed nothing
	Unauthenticated   Kind = "unauthenticated"     // credentials are missing or bad
	Forbidden         Kind = "forbidden"           // the caller lacks a grant, or a path is outside the allowed locations
	NotFound          Kind = "not-found"           // a file, job, account or other resource is missing
	NoSuchNamespace   Kind = "no-such-namespace"   // the namespace is missing
	NoSuchTable       Kind = "no-such-table"       // the table is missing
	NoSuchView        Kind = "no-such-view"        // the view is missing
	NoSuchPlan        Kind = "no-such-plan"        // the scan plan is missing or expired
	NoSuchPlanTask    Kind = "no-such-plan-task"   // the plan task is missing or expired
	NoSuchWarehouse   Kind = "no-such-warehouse"   // the server is pinned to another warehouse name
	AlreadyExists     Kind = "already-exists"      // the name is in use
	NamespaceNotEmpty Kind = "namespace-not-empty" // the namespace still has children
	CommitConflict    Kind = "commit-conflict"     // the commit lost a race and was not applied
	CommitUnknown     Kind = "commit-unknown"      // the commit may or may not have been applied
	Conflict          Kind = "conflict"            // the request conflicts with the resource's state
	Unsupported       Kind = "unsupported"         // the request is valid, but not implemented
	UnsupportedMedia  Kind = "unsupported-media"   // the body's content type is unknown
	Unprocessable     Kind = "unprocessable"       // the request contradicts itself or an earlier one
	Corrupt           Kind = "corrupt"             // a stored file that the request needs cannot be decoded
	TooLarge          Kind = "too-large"           // the input exceeds a documented limit
	Busy              Kind = "busy"                // the server is at a limit; retry later
	Unavailable       Kind = "unavailable"         // the database or storage is unavailable, and nothing was applied
)

type classified struct {
	kind Kind
	error
}

func (c *classified) Unwrap() error { return c.error }

// Is lets errors.Is find errCommitUnknown at any depth of an error's tree.
func (c *classified) Is(target error) bool {
	return target == errCommitUnknown && c.kind == CommitUnknown
}

var errCommitUnknown = errors.New("any error of kind CommitUnknown")

// New returns an error of the given kind. The format may wrap with %w.
func New(kind Kind, format string, args ...any) error {
	return &classified{kind, fmt.Errorf(format, args...)}
}

// KindOf returns the outermost Kind in err's tree, or Internal. Two causes cannot
// be reclassified by wrapping or joining: CommitUnknown, since callers delete a
// commit's files after any other kind, and a recovered panic, which is Internal.
func KindOf(err error) Kind {
	if errors.Is(err, errCommitUnknown) {
		return CommitUnknown
	}
	if _, ok := errors.AsType[*panicError](err); ok {
		return Internal
	}
	if c, ok := errors.AsType[*classified](err); ok {
		return c.kind
	}
	return Internal
}

// Is reports whether err is of the given kind.
func Is(err error, kind Kind) bool { return err != nil && KindOf(err) == kind }
