// Package readiness tells whether a server can do useful work, for a load balancer's probe.
package readiness

import (
	"context"
	"errors"
	"fmt"
	"log/slog"
	"time"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/internal/tempfile"
)

const (
	// minReadyFreeBytes is the least free space with which a directory counts as writable.
	minReadyFreeBytes = 16 << 20
	// maxReadyWait is the longest that a ready server keeps a flush or a load waiting for memory.
	maxReadyWait = memory.RequestTimeout / 2
)

// Checker holds the parts that a server needs. It is safe for concurrent use.
type Checker struct {
	DB       *db.DB
	Storage  *storage.Warehouse
	Memory   *memory.Budget
	SpillDir string
}

// Check returns a fault.Unavailable that names the part that keeps the server from working, or nil.
// The error's text is public, so the cause goes to the log. A check that outlasts ctx has failed.
func (c *Checker) Check(ctx context.Context) error {
	checks := []struct {
		failure string
		run     func(context.Context) error
	}{
		{"the database does not answer", c.DB.Ping},
		{"the warehouse is unreachable, full or not writable", c.checkWarehouse},
		{"the temporary directory is full or not writable", func(context.Context) error { return checkWritable(c.SpillDir) }},
		{"loads or flushes cannot get memory", c.checkMemory},
	}
	results := make([]chan error, len(checks))
	for index, check := range checks {
		results[index] = make(chan error, 1)
		go func() { results[index] <- check.run(ctx) }()
	}
	for index, check := range checks {
		var err error
		select {
		case err = <-results[index]:
		case <-ctx.Done():
			err = ctx.Err()
		}
		if err != nil {
			slog.WarnContext(ctx, "not ready: "+check.failure, "error", err)
			return fault.New(fault.Unavailable, "%s", check.failure)
		}
	}
	return nil
}

// checkWarehouse writes to a local warehouse. Of an object store it requires only an answer, since
// the server's credentials may cover no more than the tables' own locations.
func (c *Checker) checkWarehouse(ctx context.Context) error {
	if directory, isLocal := storage.LocalPath(c.Storage.Root()); isLocal {
		return checkWritable(directory)
	}
	_, err := c.Storage.Unscoped().Stat(ctx, storage.Join(c.Storage.Root(), ".readiness-probe"))
	if fault.Is(err, fault.NotFound) || fault.Is(err, fault.Forbidden) {
		return nil
	}
	return err
}

func checkWritable(directory string) (err error) {
	file, err := tempfile.Create(directory)
	if err != nil {
		return err
	}
	defer func() { err = errors.Join(err, file.Close()) }()
	if _, err := file.WriteString("ready"); err != nil {
		return err
	}
	freeBytes, err := tempfile.GetFreeBytes(file)
	if err == nil && freeBytes < minReadyFreeBytes {
		return fmt.Errorf("%s has %d bytes free, and needs %d", directory, freeBytes, minReadyFreeBytes)
	}
	return err
}

func (c *Checker) checkMemory(context.Context) error {
	if wait := max(c.Memory.LongestWait(memory.Flush), c.Memory.LongestWait(memory.TableMetadata)); wait > maxReadyWait {
		return fmt.Errorf("a reservation has waited for %s", wait.Round(time.Second))
	}
	return nil
}
