package fault

import (
	"fmt"
	"runtime"
	"runtime/debug"
	"slices"
	"strings"
)

// Malformed is the value that a decoder panics with to reject its input. It says what is wrong with the input.
type Malformed string

func (m Malformed) Error() string { return string(m) }

// panicError is a bug of ours. The stack follows the first line of its text.
type panicError struct {
	subject string
	cause   any
	stack   []byte
}

func (p *panicError) Error() string {
	return fmt.Sprintf("%s: panic: %v\n%s", p.subject, p.cause, p.stack)
}

// Recover sets err to ConvertPanic's result if its caller panics. Use it as
//
//	defer fault.Recover(&err, fault.Corrupt, path)
func Recover(err *error, inputKind Kind, subject string, libraries ...string) {
	if cause := recover(); cause != nil {
		*err = ConvertPanic(cause, inputKind, subject, libraries...)
	}
}

// ConvertPanic returns the error for a recovered panic, and must be called from the deferred function.
//
// The input is blamed, with inputKind, only for a Malformed value or for a panic inside one of
// libraries, which are import path prefixes of third-party decoders that panic on bad input.
// Any other panic is Internal, and keeps its stack.
func ConvertPanic(cause any, inputKind Kind, subject string, libraries ...string) error {
	_, malformed := cause.(Malformed)
	if inputKind != Internal && (malformed || isPanicInLibrary(libraries)) {
		return New(inputKind, "cannot decode %s: %v", subject, cause)
	}
	return &panicError{subject, cause, debug.Stack()}
}

const modulePrefix = "github.com/restcatalog/restcatalog/"

// isPanicInLibrary reports whether a frame of one of libraries lies between the current panic and our innermost frame.
func isPanicInLibrary(libraries []string) bool {
	var callers [128]uintptr
	frames := runtime.CallersFrames(callers[:runtime.Callers(0, callers[:])])
	belowPanic := false
	for more := true; more; {
		var frame runtime.Frame
		frame, more = frames.Next()
		inPackage := func(prefix string) bool { return strings.HasPrefix(frame.Function, prefix) }
		switch {
		case !belowPanic:
			belowPanic = frame.Function == "runtime.gopanic"
		case inPackage(modulePrefix):
			return false
		case slices.ContainsFunc(libraries, inPackage):
			return true
		}
	}
	return false
}
