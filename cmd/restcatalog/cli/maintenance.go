package cli

import (
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/restcatalog/restcatalog/internal/ident"
)

// maintenance holds the flags and methods that the maintenance commands share.
type maintenance struct {
	client
	DryRun bool `help:"Only report what would be done."`
	NoWait bool `help:"Queue a job and return at once."`
}

// runJob sends the synchronous request, which needs no background worker, and shows the job's progress.
func (m *maintenance) runJob(ctx context.Context, kind string, table tableName, path string, query parameters) (json.RawMessage, error) {
	query["dry-run"] = m.DryRun
	if m.NoWait {
		query["wait"] = "false"
	}
	pollContext, stop := context.WithCancel(ctx)
	stopped := make(chan struct{})
	go func() {
		defer close(stopped)
		m.pollProgress(pollContext, kind, table)
	}()
	response, err := m.call(ctx, "POST", query.appendTo(path), nil)
	stop()
	<-stopped
	if ctx.Err() != nil {
		return nil, errors.New("interrupted, but the job continues on the server; `restcatalog jobs` shows and cancels it")
	}
	return response, err
}

func (m *maintenance) pollProgress(ctx context.Context, kind string, table tableName) {
	if !m.env.Interactive {
		return
	}
	const steps = 1000
	bar := m.newProgressBar(kind, steps)
	defer func() { _ = bar.Finish() }() // a rendering error does not affect the result
	running := parameters{"namespace": table.Namespace.Key(), "table": table.Name, "state": "running"}.appendTo(jobsPath)
	for ticks := time.Tick(200 * time.Millisecond); ; {
		select {
		case <-ctx.Done():
			return
		case <-ticks:
		}
		// A failed poll leaves the progress bar unchanged.
		var listed struct{ Jobs []job }
		if m.getJSON(ctx, running, &listed) == nil {
			// The oldest job is the request's own; newer jobs are its subtasks.
			for _, item := range listed.Jobs[max(len(listed.Jobs)-1, 0):] {
				_ = bar.Set64(item.Progress.Done * (steps - 1) / max(item.Progress.Total, 1))
			}
		}
	}
}

type compactCommand struct {
	maintenance
	tableArgument
	Where string `help:"Compact only the files that this filter may match." placeholder:"FILTER"`
}

func (c *compactCommand) Run(ctx context.Context) error {
	response, err := c.runJob(ctx, "compact", c.Table, c.Table.path("/compact"), parameters{"where": c.Where})
	if err != nil {
		return err
	}
	return printResponse(&c.client, response, c.printFields)
}

type checkpointCommand struct {
	maintenance
	Table     tableName     `arg:"" optional:"" help:"NAMESPACE.TABLE; the default is every table."`
	Namespace namespaceName `help:"Only the tables in this namespace."`
}

func (c *checkpointCommand) Run(ctx context.Context) error {
	path, query := "/api/v1/checkpoint", parameters{"namespace": ident.Namespace(c.Namespace).Key()}
	if c.Table.Name != "" {
		if len(c.Namespace) > 0 {
			return errors.New("give a table or --namespace, not both")
		}
		path = c.Table.path("/checkpoint")
	}
	response, err := c.runJob(ctx, "checkpoint", c.Table, path, query)
	if err != nil {
		return err
	}
	if c.Table.Name != "" || c.NoWait {
		return printResponse(&c.client, response, c.printFields)
	}
	var all checkpointResults
	if err := cmp.Or(printResponse(&c.client, response, c.printAll), json.Unmarshal(response, &all)); err != nil || all.Failed == 0 {
		return err
	}
	return fmt.Errorf("%d of the tables failed, for the reasons above; the others are done, and running this again is safe", all.Failed)
}

type checkpointResults struct {
	Checkpointed, Skipped, Failed int
	Tables                        []struct {
		Table          ident.Table
		Skipped, Error string
		FlushedRows    int64 `json:"flushed-rows"`
		Compaction     struct {
			RewrittenFiles int64 `json:"rewritten-files"`
		}
		Expiry struct {
			Snapshots int64 `json:"expired-snapshots"`
		}
		Cleanup struct {
			Bytes int64 `json:"deleted-bytes"`
		}
	}
}

func (c *checkpointCommand) printAll(all checkpointResults) error {
	g := c.newGrid("TABLE", "ROWS FLUSHED", "FILES REWRITTEN", "SNAPSHOTS EXPIRED", "DELETED", "NOTE")
	for _, item := range all.Tables {
		g.addRow(tableName(item.Table), humanize.Comma(item.FlushedRows), item.Compaction.RewrittenFiles, item.Expiry.Snapshots,
			formatBytes(item.Cleanup.Bytes), cmp.Or(item.Error, item.Skipped))
	}
	summary := fmt.Sprintf("%d checkpointed, %d skipped, %d failed", all.Checkpointed, all.Skipped, all.Failed)
	if c.DryRun {
		summary += ", in a dry run that changed nothing"
	}
	return cmp.Or(g.flush(), c.printLine("%s", summary))
}
