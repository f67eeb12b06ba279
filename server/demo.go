package server

import (
	"bytes"
	"context"
	"fmt"
	"math/rand/v2"
	"net/url"
	"time"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/ident"
	"github.com/restcatalog/restcatalog/metadata"
	"github.com/restcatalog/restcatalog/writer"
	"github.com/restcatalog/restcatalog/writer/decode"
)

// The demo is one file for each hour of a day, and every file spans nearly all users.
const (
	demoHours       = 24
	demoRowsPerHour = 20_000
	demoUsers       = 50_000
)

var demoTable = ident.Table{Namespace: ident.Namespace{"demo"}, Name: "events"}

// CreateDemo makes demo.events unless it exists. Its files overlap until the user compacts them.
func (s *Server) CreateDemo(ctx context.Context) error {
	if err := s.Tables.Exists(ctx, metadata.KindTable, demoTable); !fault.Is(err, fault.NoSuchTable) && !fault.Is(err, fault.NoSuchNamespace) {
		return err
	}
	random := rand.New(rand.NewPCG(1, 1))
	if err := s.insertDemoHour(ctx, random, 0); err != nil {
		return err
	}
	_, err := s.Tables.PatchProperties(ctx, demoTable, map[string]*string{
		"restcatalog.maintenance": new("manual"), "write.target-file-size-bytes": new("327680"),
	})
	for hour := 1; err == nil && hour < demoHours; hour++ {
		err = s.insertDemoHour(ctx, random, hour)
	}
	return err
}

func (s *Server) insertDemoHour(ctx context.Context, random *rand.Rand, hour int) error {
	names := []string{"page_view", "click", "scroll", "purchase", "signup"}
	start := time.Date(2026, time.January, 1, hour, 0, 0, 0, time.UTC)
	rows := []byte("user_id,ts,event,amount\n")
	for row := range time.Duration(demoRowsPerHour) {
		at := start.Add(row * time.Hour / demoRowsPerHour).Format(time.RFC3339Nano)
		rows = fmt.Appendf(rows, "%d,%s,%s,%.2f\n", random.IntN(demoUsers), at, names[random.IntN(len(names))], random.ExpFloat64()*20)
	}
	options, err := decode.ParseOptions(url.Values{}, "text/csv", "")
	if err != nil {
		return err
	}
	upload, err := s.Uploads.Receive(bytes.NewReader(rows), options)
	if err != nil {
		return err
	}
	defer upload.Close()
	_, err = s.Writer.Insert(ctx, writer.Request{Table: demoTable, Create: true, Sort: new("user_id, ts"), Upload: upload})
	return err
}
