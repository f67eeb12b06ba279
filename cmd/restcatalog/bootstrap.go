package main

import (
	"context"
	"encoding/json"
	"fmt"
	"os"

	"github.com/restcatalog/restcatalog/internal/accounts"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/server"
)

type bootstrapCommand struct {
	server.DatabaseOptions `embed:""`

	Account string `arg:"" default:"admin" help:"The account's name. If it exists, it gets a new secret."`
	JSON    bool   `help:"Print JSON." env:"-"`
}

func (b *bootstrapCommand) Run(ctx context.Context) error {
	if err := b.RequirePostgresURL(); err != nil {
		return err
	}
	if _, err := os.Stat(b.SQLitePath()); b.Database == "" && err != nil {
		fmt.Fprintf(os.Stderr, "Creating a new catalog in %s. To protect one that exists, give its --data-dir or --database.\n", b.DataDir)
	}
	database, err := b.OpenDatabase(ctx, db.Config{})
	if err != nil {
		return err
	}
	defer database.Close()
	directory, err := accounts.Open(ctx, database, accounts.Options{})
	if err != nil {
		return err
	}
	account, err := directory.Bootstrap(ctx, b.Account)
	if err != nil {
		return err
	}
	if b.JSON {
		return json.NewEncoder(os.Stdout).Encode(account)
	}
	_, err = fmt.Printf("Authentication is on, and %[1]s administers the catalog. Its secret is shown only this once:\n\n"+
		"  export RESTCATALOG_CREDENTIAL=%[1]s:%[2]s\n", account.Name, account.Secret)
	return err
}
