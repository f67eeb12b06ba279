package cli

import (
	"cmp"
	"context"
	"fmt"

	"github.com/restcatalog/restcatalog/internal/ident"
)

const jobsPath = "/api/v1/jobs"

type job struct {
	ID, Kind, State, Error string
	Table                  ident.Table
	Progress               struct {
		Done, Total int64
		Unit        string
	}
	CreatedAtMS int64 `json:"created-at-ms"`
}

type jobsCommand struct {
	client
	ID     string    `arg:"" optional:"" help:"Show this job alone."`
	Cancel bool      `help:"Cancel that job."`
	Table  tableName `help:"List only this table's jobs." placeholder:"NAMESPACE.TABLE"`
	State  string    `help:"List only jobs that are queued, running, succeeded, failed or cancelled."`
	Limit  int       `help:"The maximum number of jobs to list." default:"20"`
}

func (j *jobsCommand) Run(ctx context.Context) error {
	path := jobsPath + "/" + ident.Escape(j.ID)
	switch {
	case j.Cancel && j.ID == "":
		return fmt.Errorf("--cancel requires a job id, as in `restcatalog jobs ID --cancel`")
	case j.Cancel:
		return callAndPrint(ctx, &j.client, "POST", path+"/cancel", nil, j.printFields)
	case j.ID != "":
		return callAndPrint(ctx, &j.client, "GET", path, nil, j.printFields)
	}
	query := parameters{"namespace": j.Table.Namespace.Key(), "table": j.Table.Name, "state": j.State, "limit": j.Limit}
	return callAndPrint(ctx, &j.client, "GET", query.appendTo(jobsPath), nil, func(response struct{ Jobs []job }) error {
		return printRows(&j.client, response.Jobs, func(item job) []any {
			subject, progress := "", ""
			if item.Table.Name != "" {
				subject = tableName(item.Table).String()
			}
			if item.State == "running" && item.Progress.Total > 0 {
				progress = fmt.Sprintf("%d of %d %s", item.Progress.Done, item.Progress.Total, item.Progress.Unit)
			}
			return []any{item.ID, item.Kind, subject, item.State, formatAge(item.CreatedAtMS), cmp.Or(progress, item.Error)}
		}, "ID", "KIND", "TABLE", "STATE", "CREATED", "NOTE")
	})
}
