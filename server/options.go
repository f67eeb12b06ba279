package server

import (
	"cmp"
	"context"
	"errors"
	"fmt"
	"path/filepath"
	"time"

	"github.com/dustin/go-humanize"

	"github.com/restcatalog/restcatalog/handlers"
	"github.com/restcatalog/restcatalog/internal/accounts"
	"github.com/restcatalog/restcatalog/internal/db"
	"github.com/restcatalog/restcatalog/internal/storage"
)

// Options are a server's settings, tagged as the flags of the serve command, which take their names from the fields.
type Options struct {
	DatabaseOptions `embed:""`
	Warehouse       string   `help:"Where tables live; the default is in the data directory." placeholder:"DIR|s3://…"`
	AllowLocation   []string `help:"Another prefix that tables may live in and read from." placeholder:"PREFIX"`
	// Objects serves the paths that are not local.
	Objects storage.FS `kong:"-"`

	Workers      int    `help:"Background compactions that this server runs at once; the default is half its cores." placeholder:"N"`
	SparkSQL     string `name:"spark-sql" placeholder:"COMMAND" help:"The spark-sql command, with its arguments, for tables that hand compaction to Spark."`
	SparkCatalog string `default:"restcatalog" help:"This catalog's name in that Spark."`

	MemoryLimit   Bytes `help:"The most memory that the server uses." default:"1GiB"`
	NoMaintenance bool  `help:"Do no background work on this server."`

	Name          string        `help:"The only warehouse name that clients may ask for; any is accepted by default."`
	RestoreWindow time.Duration `help:"How long a table dropped without purge can be restored." default:"168h"`

	MaxUpload  Bytes         `help:"The largest upload, as sent and decompressed." default:"64GiB"`
	FlushAge   time.Duration `help:"Flush a table's inlined rows once the oldest is this old." default:"1m"`
	FlushSize  Bytes         `help:"Flush a table's inlined rows once they take this much." default:"8MiB"`
	MaxBacklog Bytes         `help:"Answer small inserts with 429 while a table's inlined rows take this much." default:"32MiB"`

	ExpireAfter         time.Duration `help:"Expire snapshots older than this, such as 7d, in tables that set no age of their own. By default none expire by age." placeholder:"AGE"`
	MaintenanceInterval time.Duration `help:"How often background work looks for tables that need it." default:"2s"`

	Accounts   accounts.Options `embed:"" group:"Authentication"`
	KeepEvents time.Duration    `group:"Authentication" help:"How long the audit log keeps an event; 0 keeps them all." default:"2160h"`

	HTTP handlers.Options `embed:"" group:"HTTP"`
}

// DatabaseOptions say where the catalog's state is.
type DatabaseOptions struct {
	DataDir  string `help:"Directory for the embedded database, the default warehouse and spilled sorts." default:"./restcatalog-data"`
	Database string `help:"Keep the catalog in Postgres instead of the embedded SQLite." placeholder:"postgres://…"`
}

// RequirePostgresURL refuses a --database that would be taken for the name of a new SQLite file.
func (o DatabaseOptions) RequirePostgresURL() error {
	if o.Database != "" && !db.IsPostgresURL(o.Database) {
		return errors.New("--database must be a URL such as postgres://user:password@host:5432/name; leave it out for SQLite in --data-dir")
	}
	return nil
}

// OpenDatabase opens the database that the options specify, and ignores config.URL.
func (o DatabaseOptions) OpenDatabase(ctx context.Context, config db.Config) (*db.DB, error) {
	config.URL = cmp.Or(o.Database, o.SQLitePath())
	return db.Open(ctx, config)
}

// SQLitePath returns the path of the embedded database.
func (o DatabaseOptions) SQLitePath() string { return filepath.Join(o.DataDir, "catalog.db") }

// MinMaintenanceInterval is the lowest valid MaintenanceInterval.
const MinMaintenanceInterval = 50 * time.Millisecond

// MinMemoryLimit leaves room for the runtime and one sort.
const MinMemoryLimit = 128 << 20

// Bytes is a size that is written as 512MiB or 4GB.
type Bytes int64

// UnmarshalText implements encoding.TextUnmarshaler.
func (b *Bytes) UnmarshalText(text []byte) error {
	size, err := humanize.ParseBytes(string(text))
	if err != nil {
		return fmt.Errorf("%q is not a size such as 512MiB or 4GiB", text)
	}
	*b = Bytes(size)
	return nil
}
