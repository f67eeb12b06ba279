// Package spark runs Iceberg's rewrite_data_files on a Spark cluster, through
// the spark-sql program that the operator configures.
//
// No shell is involved, and a table's name reaches Spark only as an escaped string.
package spark

import (
	"bytes"
	"context"
	"errors"
	"fmt"
	"log/slog"
	"os"
	"os/exec"
	"slices"
	"strings"
	"syscall"
	"time"
	"unicode/utf16"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
)

const (
	maxLoggedBytes = 8 << 10
	// killTimeout is the time that Spark has to cancel its job before it is killed.
	killTimeout = 10 * time.Second
)

// Cluster holds the settings for running spark-sql.
type Cluster struct {
	// Command is spark-sql and its arguments. It is given "-f FILE".
	Command []string
	// Catalog is this catalog's name in that Spark's configuration.
	Catalog string
}

// Rewrite rewrites all of a table's data files, in its default sort order if sorted, and waits.
func (c Cluster) Rewrite(ctx context.Context, table ident.Table, sorted bool) error {
	// Spark expands ${…} even in the name that it has unescaped, and would rewrite some other table.
	if strings.Contains(table.Key(), "${") {
		return fault.New(fault.Unprocessable, "Spark cannot address the table %s, because its name holds ${", table)
	}
	script, err := os.CreateTemp("", "restcatalog-*.sql")
	if err != nil {
		return err
	}
	defer func() { _ = os.Remove(script.Name()) }()
	_, err = script.WriteString(c.buildStatement(table, sorted))
	if err := errors.Join(err, script.Close()); err != nil {
		return err
	}

	command := exec.CommandContext(ctx, c.Command[0], slices.Concat(c.Command[1:], []string{"-f", script.Name()})...)
	// The server's settings hold its database password and storage keys.
	command.Env = slices.DeleteFunc(os.Environ(), func(setting string) bool {
		return strings.HasPrefix(setting, "RESTCATALOG_")
	})
	// A separate process group lets a cancellation reach the JVM behind a wrapper script.
	command.SysProcAttr = &syscall.SysProcAttr{Setpgid: true}
	command.Cancel = func() error { return syscall.Kill(-command.Process.Pid, syscall.SIGTERM) }
	command.WaitDelay = killTimeout
	var output tailBuffer
	command.Stdout, command.Stderr = &output, &output
	if err := command.Run(); err != nil && !errors.Is(err, exec.ErrWaitDelay) {
		slog.WarnContext(ctx, "Spark did not finish a rewrite", "table", table.String(), "error", err,
			"output", output.String())
		return fault.New(fault.Unprocessable,
			"Spark did not finish the rewrite (%v); its last output is in the server's log", err)
	}
	return nil
}

func (c Cluster) buildStatement(table ident.Table, sorted bool) string {
	strategy := "binpack"
	if sorted {
		strategy = "sort"
	}
	var parts []string
	for _, part := range slices.Concat([]string{c.Catalog}, table.Namespace, []string{table.Name}) {
		parts = append(parts, quoteIdentifier(part))
	}
	// Each partition is one group, since files of different groups would overlap.
	return fmt.Sprintf("CALL %s.system.rewrite_data_files(table => %s, strategy => '%s', "+
		"options => map('rewrite-all', 'true', 'max-file-group-size-bytes', '%d'));\n",
		quoteIdentifier(c.Catalog), quoteLiteral(strings.Join(parts, ".")), strategy, int64(1)<<60)
}

func quoteIdentifier(name string) string { return "`" + strings.ReplaceAll(name, "`", "``") + "`" }

// quoteLiteral escapes all but plain characters, because spark-sql also splits on
// semicolons and drops comments before it parses.
func quoteLiteral(text string) string {
	var escaped strings.Builder
	for _, unit := range utf16.Encode([]rune(text)) {
		if unit == '_' || unit == '.' || (unit >= '0' && unit <= '9') || (unit >= 'a' && unit <= 'z') ||
			(unit >= 'A' && unit <= 'Z') {
			escaped.WriteByte(byte(unit))
		} else {
			fmt.Fprintf(&escaped, `\u%04X`, unit)
		}
	}
	return "'" + escaped.String() + "'"
}

// tailBuffer retains the last maxLoggedBytes written to it, excluding Java stack frames.
type tailBuffer struct{ data []byte }

func (t *tailBuffer) Write(data []byte) (int, error) {
	for line := range bytes.Lines(data) {
		if !bytes.HasPrefix(bytes.TrimLeft(line, "\t"), []byte("at ")) {
			t.data = append(t.data, line...)
		}
	}
	t.data = t.data[max(0, len(t.data)-maxLoggedBytes):]
	return len(data), nil
}

func (t *tailBuffer) String() string { return string(t.data) }
