// Command restcatalog is an Apache Iceberg REST catalog that keeps its tables
// sorted, and the command-line client of its API.
package main

import (
	"context"
	"os"
	"os/signal"
	"reflect"
	"syscall"
	"time"

	"github.com/alecthomas/kong"
	"github.com/mattn/go-isatty"

	"github.com/restcatalog/restcatalog/cmd/restcatalog/cli"
	"github.com/restcatalog/restcatalog/internal/duration"
)

type commands struct {
	Serve     serveCommand     `cmd:"" group:"Server" help:"Run the catalog."`
	Bootstrap bootstrapCommand `cmd:"" group:"Server" help:"Create the first administrator, which turns authentication on."`

	Client       cli.Commands        `embed:""`
	MoveDatabase moveDatabaseCommand `cmd:"" group:"Moving in" help:"Move a stopped server's catalog from SQLite to Postgres."`
	Version      versionCommand      `cmd:"" group:"Server" help:"Print the version."`
}

func newParser(ctx context.Context, target *commands) *kong.Kong {
	return kong.Must(target,
		kong.Name("restcatalog"),
		kong.Description("An Apache Iceberg REST catalog that keeps its tables sorted."),
		kong.DefaultEnvars("RESTCATALOG"),
		kong.PostBuild(restrictEnvironmentVariables),
		kong.Bind(&cli.Environment{
			Stdin: os.Stdin, Stdout: os.Stdout, Stderr: os.Stderr, Interactive: isatty.IsTerminal(os.Stderr.Fd()),
			Token: os.Getenv("RESTCATALOG_TOKEN"), Credential: os.Getenv("RESTCATALOG_CREDENTIAL"),
		}),
		kong.TypeMapper(reflect.TypeFor[time.Duration](), kong.MapperFunc(decodeDuration)),
		kong.ConfigureHelp(kong.HelpOptions{Compact: true}),
		kong.BindTo(ctx, (*context.Context)(nil)),
	)
}

// restrictEnvironmentVariables keeps environment variables only for the server's flags and for flags
// with an env tag, so that an unrelated variable cannot change a client command.
func restrictEnvironmentVariables(parser *kong.Kong) error {
	for _, command := range parser.Model.Leaves(true) {
		for _, flag := range command.Flags {
			if command.ClosestGroup().Key != "Server" && flag.Name != "server" && !flag.Tag.Has("env") {
				flag.Envs, flag.Tag.Envs = nil, nil
			}
		}
	}
	return nil
}

// decodeDuration parses duration flags with the API's syntax, which has days and no negative values.
func decodeDuration(ctx *kong.DecodeContext, target reflect.Value) error {
	var text string
	if err := ctx.Scan.PopValueInto("duration", &text); err != nil {
		return err
	}
	value, err := duration.Parse(text)
	target.SetInt(int64(value))
	return err
}

// normalizeArguments maps no arguments, "help" and "--version" to the equivalent kong arguments.
func normalizeArguments(arguments []string) []string {
	switch {
	case len(arguments) == 0:
		return []string{"--help"}
	case arguments[0] == "help":
		return append(arguments[1:], "--help")
	case arguments[0] == "--version":
		return append([]string{"version"}, arguments[1:]...)
	}
	return arguments
}

func main() {
	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt, syscall.SIGTERM)
	context.AfterFunc(ctx, stop) // a second signal terminates the process immediately
	parser := newParser(ctx, &commands{})
	command, err := parser.Parse(normalizeArguments(os.Args[1:]))
	if err == nil {
		err = command.Run()
	}
	parser.FatalIfErrorf(err)
}
