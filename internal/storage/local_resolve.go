package storage

import (
	"context"
	"path"
	"strings"

	"golang.org/x/sys/unix"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// entry is a name in an open directory. Working from the descriptor means that
// a symbolic link created after the walk cannot redirect the operation.
type entry struct {
	directory int
	name      string
	// changed holds the directories in which the walk created a subdirectory.
	changed []int
}

// resolve opens a file's directory, one level at a time from its root.
func (l *local) resolve(ctx context.Context, uri string, create bool) (*entry, error) {
	if err := ctx.Err(); err != nil {
		return nil, err
	}
	name, ok := LocalPath(uri)
	if !ok {
		return nil, fault.New(fault.Invalid, "%q is not a local path", uri)
	}
	root := l.findRoot(name)
	fd, err := openAt(unix.AT_FDCWD, root+"/.", unix.O_RDONLY|unix.O_DIRECTORY)
	for create && err == unix.ENOENT && root != "/" {
		root = path.Dir(root)
		fd, err = openAt(unix.AT_FDCWD, root+"/.", unix.O_RDONLY|unix.O_DIRECTORY)
	}
	if err != nil {
		return nil, classifyLocalError(uri, err)
	}
	resolved := &entry{directory: fd, name: "."}
	for level := range strings.FieldsFuncSeq(name[len(root):], func(r rune) bool { return r == '/' }) {
		if err := resolved.descend(create); err != nil {
			resolved.close()
			return nil, classifyLocalError(uri, err)
		}
		resolved.name = level
	}
	return resolved, nil
}

// findRoot returns the deepest directory above name that may be reached through links.
func (l *local) findRoot(name string) string {
	deepest := ""
	for _, root := range l.roots {
		if len(root) > len(deepest) && Within(root, name) {
			deepest = root
		}
	}
	if deepest == "" {
		return path.Dir(name)
	}
	return deepest
}

// descend enters the directory that the entry names.
func (e *entry) descend(create bool) error {
	if e.name == "." {
		return nil
	}
	child, err := openDirectoryAt(e.directory, e.name)
	missing := create && err == unix.ENOENT
	if missing {
		if err = unix.Mkdirat(e.directory, e.name, 0o777); err == nil || err == unix.EEXIST {
			child, err = openDirectoryAt(e.directory, e.name)
		}
	}
	if err != nil {
		return err
	}
	if missing {
		e.changed = append(e.changed, e.directory)
	} else {
		_ = unix.Close(e.directory)
	}
	e.directory = child
	return nil
}

// sync makes the entry's name durable, and those of the directories made for it.
func (e *entry) sync() error {
	for _, fd := range append(e.changed, e.directory) {
		if err := unix.Fsync(fd); err != nil {
			return err
		}
	}
	return nil
}

func (e *entry) close() {
	for _, fd := range append(e.changed, e.directory) {
		_ = unix.Close(fd)
	}
}

func openAt(directory int, name string, flags int) (int, error) {
	for {
		fd, err := unix.Openat(directory, name, flags|unix.O_NOFOLLOW|unix.O_CLOEXEC, 0o666)
		if err != unix.EINTR {
			return fd, err
		}
	}
}

func openDirectoryAt(parent int, name string) (int, error) {
	fd, err := openAt(parent, name, unix.O_RDONLY|unix.O_DIRECTORY)
	if err == unix.ENOTDIR { // a symbolic link also gives ENOTDIR
		if _, cause := statAt(parent, name, ""); cause == unix.ELOOP {
			return 0, cause
		}
	}
	return fd, err
}
