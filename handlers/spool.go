package handlers

import (
	"log/slog"
	"net/http"
	"os"
	"sync/atomic"
	"time"

	"github.com/restcatalog/restcatalog/internal/tempfile"
)

const (
	// spoolChunkBytes is the memory that a response holds while it waits for its client.
	spoolChunkBytes = 128 << 10
	// slowClientTimeout is how long a handler waits for the client to read a chunk before it spools.
	slowClientTimeout = 250 * time.Millisecond

	// The first bytes of a response are written synchronously. Heavy routes hold reservations, so they get fewer.
	directBytes      = 1 << 20
	heavyDirectBytes = 16 << 10

	maxResponseSpoolBytes = 1 << 30
	maxTotalSpoolBytes    = 8 << 30
	// minFreeDiskBytes is left to uploads, sorts and the embedded database.
	minFreeDiskBytes = 2 << 30
)

// spoolSpace is the disk space that all response spools share.
type spoolSpace struct {
	directory                  string
	maxResponseBytes, maxBytes int64
	minFreeBytes               int64
	usedBytes                  atomic.Int64
}

func newSpoolSpace(directory string) *spoolSpace {
	return &spoolSpace{
		directory: directory, maxResponseBytes: maxResponseSpoolBytes, maxBytes: maxTotalSpoolBytes,
		minFreeBytes: minFreeDiskBytes,
	}
}

// spoolingWriter lets a handler run ahead of a slow client, by keeping the unsent part of the response in a
// temporary file. The handler then returns, and so releases its memory and its request slot, before the client
// has read the response. When no space is left, writes wait for the client. The caller must call finish.
type spoolingWriter struct {
	http.ResponseWriter
	space *spoolSpace
	// directBytes is the number of bytes still to be written synchronously.
	directBytes int

	chunk []byte
	// sending receives the result of the write of chunk that is in progress. It is nil if none is.
	sending chan error
	err     error

	// The file holds the unsent bytes from readOffset to writeOffset.
	file                    *os.File
	readOffset, writeOffset int64
	hasSpoolFailed          bool
}

func (s *spoolingWriter) Write(data []byte) (written int, err error) {
	if s.directBytes > 0 {
		direct := data[:min(len(data), s.directBytes)]
		s.directBytes -= len(direct)
		written, s.err = s.ResponseWriter.Write(direct)
	}
	for s.err == nil && written < len(data) {
		chunk := data[written:min(written+spoolChunkBytes, len(data))]
		s.writeChunk(chunk)
		written += len(chunk)
	}
	return written, s.err
}

func (s *spoolingWriter) writeChunk(data []byte) {
	if s.file != nil && len(s.sending) > 0 {
		s.err, s.sending = <-s.sending, nil
		s.sendFromFile()
	}
	if s.file != nil || !s.waitForSend() {
		if s.appendToFile(data) {
			return
		}
		s.drain()
	}
	s.chunk = append(s.chunk[:0], data...)
	s.startSend()
}

func (s *spoolingWriter) startSend() {
	if s.err != nil {
		return
	}
	result := make(chan error, 1)
	s.sending = result
	go func() {
		_, err := s.ResponseWriter.Write(s.chunk)
		result <- err
	}()
}

// waitForSend reports whether the write in progress, if any, ended within slowClientTimeout.
func (s *spoolingWriter) waitForSend() bool {
	if s.sending == nil {
		return true
	}
	select {
	case s.err = <-s.sending:
		s.sending = nil
		return true
	case <-time.After(slowClientTimeout):
		return false
	}
}

// sendFromFile starts sending the next unsent chunk, and closes the file after its last. No write may be in progress.
func (s *spoolingWriter) sendFromFile() {
	if s.err == nil && s.readOffset < s.writeOffset {
		if cap(s.chunk) < spoolChunkBytes {
			s.chunk = make([]byte, spoolChunkBytes)
		}
		s.chunk = s.chunk[:min(spoolChunkBytes, s.writeOffset-s.readOffset)]
		_, s.err = s.file.ReadAt(s.chunk, s.readOffset)
		s.readOffset += int64(len(s.chunk))
		s.startSend()
	}
	if s.err != nil || s.readOffset == s.writeOffset {
		_ = s.file.Close() // its content is no longer needed
		s.space.usedBytes.Add(-s.writeOffset)
		s.file, s.readOffset, s.writeOffset = nil, 0, 0
	}
}

// appendToFile reports whether it stored the data.
func (s *spoolingWriter) appendToFile(data []byte) bool {
	size := int64(len(data))
	if s.hasSpoolFailed || s.writeOffset+size > s.space.maxResponseBytes ||
		s.space.usedBytes.Load()+size > s.space.maxBytes {
		return false
	}
	var err error
	if s.file == nil {
		s.file, err = tempfile.Create(s.space.directory)
	}
	var freeBytes int64
	if err == nil {
		freeBytes, err = tempfile.GetFreeBytes(s.file)
	}
	if err == nil && freeBytes < s.space.minFreeBytes {
		return false
	}
	if err == nil {
		_, err = s.file.WriteAt(data, s.writeOffset)
	}
	if err != nil {
		slog.Warn("cannot spool a response, so it holds its memory until the client has read it", "error", err)
		s.hasSpoolFailed = true
		return false
	}
	s.writeOffset += size
	s.space.usedBytes.Add(size)
	return true
}

// drain waits until everything is sent, or a write has failed. Each write ends within the stall timeout.
func (s *spoolingWriter) drain() {
	for {
		if s.sending != nil {
			s.err, s.sending = <-s.sending, nil
		}
		if s.file == nil {
			return
		}
		s.sendFromFile()
	}
}

// finish sends the rest of the response.
func (s *spoolingWriter) finish() error {
	s.drain()
	return s.err
}
