// Package tempfile stores data that must not stay in memory.
//
// Its files have no name, so a crash leaves nothing behind.
package tempfile

import (
	"bytes"
	"errors"
	"io"
	"os"
	"syscall"
)

// Create returns an unlinked file in directory. An empty directory means the system's temporary one.
func Create(directory string) (*os.File, error) {
	file, err := os.CreateTemp(directory, ".spool-*")
	if err != nil {
		return nil, err
	}
	if err := os.Remove(file.Name()); err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return file, nil
}

// GetFreeBytes returns the space that this process may still use on the file's file system.
func GetFreeBytes(file *os.File) (int64, error) {
	var stat syscall.Statfs_t
	if err := syscall.Fstatfs(int(file.Fd()), &stat); err != nil {
		return 0, err
	}
	return int64(stat.Bavail * uint64(stat.Bsize)), nil
}

// Buffer is an append-only buffer that moves to a file in Directory whenever it holds MaxMemoryBytes.
type Buffer struct {
	Directory      string
	MaxMemoryBytes int

	file      *os.File
	fileBytes int64
	memory    bytes.Buffer // follows the file's content
}

// Write implements io.Writer.
func (b *Buffer) Write(data []byte) (_ int, err error) {
	b.memory.Write(data)
	if b.memory.Len() < b.MaxMemoryBytes {
		return len(data), nil
	}
	if b.file == nil {
		if b.file, err = Create(b.Directory); err != nil {
			return 0, err
		}
	}
	written, err := b.memory.WriteTo(b.file)
	b.fileBytes += written
	return len(data), err
}

// Size returns the number of bytes written.
func (b *Buffer) Size() int64 { return b.fileBytes + int64(b.memory.Len()) }

// NewReader returns a reader of the content, which is valid until the next Write.
func (b *Buffer) NewReader() io.Reader {
	memory := bytes.NewReader(b.memory.Bytes())
	if b.file == nil {
		return memory
	}
	return io.MultiReader(io.NewSectionReader(b.file, 0, b.fileBytes), memory)
}

// Close frees the file.
func (b *Buffer) Close() {
	if b.file != nil {
		_ = b.file.Close() // its content is no longer needed
	}
}
