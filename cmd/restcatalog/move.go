package main

import (
	"context"
	"errors"
	"fmt"
	"os"

	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/server"
)

type moveDatabaseCommand struct {
	DataDir string `env:"RESTCATALOG_DATA_DIR" default:"./restcatalog-data" help:"The directory of the SQLite database."`
	To      string `env:"RESTCATALOG_DATABASE" required:"" placeholder:"postgres://…" help:"An empty Postgres database."`
}

func (c *moveDatabaseCommand) Run(ctx context.Context) error {
	path := server.DatabaseOptions{DataDir: c.DataDir}.SQLitePath()
	if _, err := os.Stat(path); err != nil {
		return fmt.Errorf("there is no catalog to move; check --data-dir: %w", err)
	}
	if !db.IsPostgresURL(c.To) {
		return errors.New("--to must be a postgres:// URL")
	}
	source, err := db.Open(ctx, db.Config{URL: path, Exclusive: true})
	if err != nil {
		return err
	}
	defer source.Close()
	target, err := db.Open(ctx, db.Config{URL: c.To})
	if err != nil {
		return err
	}
	defer target.Close()
	moved, err := source.MoveTo(ctx, target)
	if err != nil {
		return err
	}
	for _, table := range moved {
		fmt.Printf("%10d  %s\n", table.Rows, table.Table)
	}
	_, err = fmt.Println("The catalog is now in Postgres. Start the server with --database and its other flags as before; the warehouse has not moved.")
	return err
}
