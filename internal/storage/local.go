package storage

import (
	"context"
	"errors"
	"io"
	"iter"
	"os"
	"path"
	"time"

	"golang.org/x/sys/unix"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// local is the disk. Below its roots it follows no symbolic link.
type local struct {
	roots []string
}

// Local returns the local file system without path restrictions. It is for tools and tests.
func Local() FS { return &local{} }

func (l *local) Open(ctx context.Context, uri string) (File, error) {
	resolved, err := l.resolve(ctx, uri, false)
	if err != nil {
		return nil, err
	}
	defer resolved.close()
	// Without O_NONBLOCK, opening a named pipe would hang.
	fd, err := openAt(resolved.directory, resolved.name, unix.O_RDONLY|unix.O_NONBLOCK)
	if err != nil {
		return nil, classifyLocalError(uri, err)
	}
	file := os.NewFile(uintptr(fd), uri)
	info, err := file.Stat()
	if err == nil && !info.Mode().IsRegular() {
		err = errNotRegular
	}
	if err != nil {
		_ = file.Close()
		return nil, classifyLocalError(uri, err)
	}
	return &localFile{file, info.Size()}, nil
}

type localFile struct {
	*os.File
	size int64
}

func (f *localFile) Size() int64 { return f.size }

func (f *localFile) ReadAt(buffer []byte, offset int64) (int, error) {
	if offset < 0 {
		return 0, fault.New(fault.Corrupt, "%s: read at a negative offset", f.Name())
	}
	n, err := f.File.ReadAt(buffer, offset)
	if err == io.EOF {
		return n, err
	}
	return n, classifyLocalError(f.Name(), err)
}

func (l *local) ReadFile(ctx context.Context, uri string) ([]byte, error) {
	file, err := l.Open(ctx, uri)
	if err != nil {
		return nil, err
	}
	defer func() { _ = file.Close() }()
	data, err := ReadAll(uri, file.(*localFile), file.Size())
	return data, classifyLocalError(uri, err)
}

func (l *local) Create(ctx context.Context, uri string) (Writer, error) {
	resolved, err := l.resolve(ctx, uri, true)
	if err != nil {
		return nil, err
	}
	// The file is created under its final name, which saves a rename and its sync.
	// Nothing refers to it until Close has returned.
	fd, err := openAt(resolved.directory, resolved.name, unix.O_WRONLY|unix.O_CREAT|unix.O_EXCL)
	if err != nil {
		resolved.close()
		return nil, classifyLocalError(uri, err)
	}
	return &localWriter{file: os.NewFile(uintptr(fd), uri), entry: resolved}, nil
}

const writeBackBytes = 2 << 20

type localWriter struct {
	file  *os.File
	entry *entry // nil once closed
	err   error
	// started is the number of written bytes for which write-back has been requested.
	written, started int64
}

func (w *localWriter) Write(data []byte) (int, error) {
	n, err := w.file.Write(data)
	if err != nil {
		w.err = classifyLocalError(w.file.Name(), err)
	}
	w.written += int64(n)
	if ready := (w.written - w.started) / writeBackBytes * writeBackBytes; ready > 0 {
		startWriteBack(w.file, w.started, ready)
		w.started += ready
	}
	return n, w.err
}

func (w *localWriter) Close() error {
	if w.entry == nil {
		return w.err
	}
	if w.err == nil {
		w.err = classifyLocalError(w.file.Name(), errors.Join(w.file.Sync(), w.entry.sync(), w.file.Close()))
	}
	if w.err != nil {
		w.Abort()
		return w.err
	}
	w.entry.close()
	w.entry = nil
	return nil
}

func (w *localWriter) Abort() {
	if w.entry == nil {
		return
	}
	// A file that cannot be removed is an orphan, which clean-up deletes later.
	_ = errors.Join(w.file.Close(), unix.Unlinkat(w.entry.directory, w.entry.name, 0))
	w.entry.close()
	w.entry = nil
	if w.err == nil {
		w.err = os.ErrClosed
	}
}

func (l *local) WriteFile(ctx context.Context, uri string, data []byte) error {
	return WriteAll(ctx, l, uri, data)
}

func (l *local) Stat(ctx context.Context, uri string) (Info, error) {
	resolved, err := l.resolve(ctx, uri, false)
	if err != nil {
		return Info{}, err
	}
	defer resolved.close()
	info, err := statAt(resolved.directory, resolved.name, uri)
	return info, classifyLocalError(uri, err)
}

func statAt(directory int, name, uri string) (Info, error) {
	var stat unix.Stat_t
	if err := unix.Fstatat(directory, name, &stat, unix.AT_SYMLINK_NOFOLLOW); err != nil {
		return Info{}, err
	}
	switch stat.Mode & unix.S_IFMT {
	case unix.S_IFREG:
		return Info{uri, stat.Size, time.Unix(stat.Mtim.Unix())}, nil
	case unix.S_IFLNK:
		return Info{}, unix.ELOOP
	case unix.S_IFDIR:
		return Info{}, unix.EISDIR
	}
	return Info{}, errNotRegular
}

func (l *local) Remove(ctx context.Context, uri string) error {
	resolved, err := l.resolve(ctx, uri, false)
	if err == nil {
		defer resolved.close()
		err = classifyLocalError(uri, unix.Unlinkat(resolved.directory, resolved.name, 0))
	}
	if fault.Is(err, fault.NotFound) {
		return nil
	}
	return err
}

func (l *local) List(ctx context.Context, directory string) iter.Seq2[Info, error] {
	return func(yield func(Info, error) bool) {
		resolved, err := l.resolve(ctx, directory, false)
		if err == nil {
			defer resolved.close()
			name, _ := LocalPath(directory)
			err = listDirectory(ctx, resolved.directory, resolved.name, name, yield)
		}
		if err != nil && !errors.Is(err, errStopped) && !fault.Is(err, fault.NotFound) {
			yield(Info{}, err)
		}
	}
}

var errStopped = errors.New("the caller stopped listing")

// listDirectory yields the regular files under one directory, and skips symbolic links.
func listDirectory(ctx context.Context, parent int, name, fullName string, yield func(Info, error) bool) error {
	fd, err := openDirectoryAt(parent, name)
	if err != nil {
		return classifyLocalError(fullName, err)
	}
	directory := os.NewFile(uintptr(fd), fullName)
	defer func() { _ = directory.Close() }()
	for ctx.Err() == nil {
		children, err := directory.Readdirnames(1024)
		if errors.Is(err, io.EOF) {
			return nil
		} else if err != nil {
			return classifyLocalError(fullName, err)
		}
		for _, child := range children {
			childName := path.Join(fullName, child)
			info, err := statAt(fd, child, localPrefix+childName)
			switch err {
			case nil:
				if !yield(info, nil) {
					return errStopped
				}
			case unix.EISDIR:
				if err := listDirectory(ctx, fd, child, childName, yield); err != nil && !fault.Is(err, fault.NotFound) {
					return err
				}
			case unix.ENOENT, unix.ELOOP, errNotRegular:
			default:
				return classifyLocalError(childName, err)
			}
		}
	}
	return ctx.Err()
}

var errNotRegular = errors.New("not a regular file")

func classifyLocalError(uri string, err error) error {
	is := func(target error) bool { return errors.Is(err, target) }
	switch {
	case err == nil || fault.KindOf(err) != fault.Internal:
		return err
	case is(unix.ENOENT):
		return NotFound(uri)
	case is(unix.ELOOP):
		return fault.New(fault.Forbidden, "%s passes through a symbolic link, which the server does not follow", uri)
	case is(unix.EEXIST):
		return fault.New(fault.AlreadyExists, "%s: %w", uri, err)
	case is(unix.ENAMETOOLONG), is(unix.ENOTDIR), is(unix.EISDIR), is(errNotRegular):
		return fault.New(fault.Invalid, "%s: %w", uri, err)
	}
	return fault.New(fault.Unavailable, "storage failed on %s: %w", uri, err)
}
