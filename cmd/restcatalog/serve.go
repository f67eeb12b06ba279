package main

import (
	"context"
	"crypto/tls"
	"fmt"
	"log/slog"
	"net"
	"net/http"
	"os"
	"runtime/debug"
	"time"

	"github.com/restcatalog/restcatalog/handlers"
	"github.com/restcatalog/restcatalog/internal/memory"
	"github.com/restcatalog/restcatalog/server"
)

type serveCommand struct {
	Listen  string           `help:"Address to listen on." default:"127.0.0.1:8181"`
	Demo    bool             `help:"Start with a generated table, demo.events, to explore."`
	Catalog server.Options   `embed:""`
	Objects objectStoreFlags `embed:""`

	TLSCert      string        `name:"tls-cert" group:"HTTP" and:"tls" help:"Serve HTTPS with this PEM certificate chain." placeholder:"FILE"`
	TLSKey       string        `name:"tls-key" group:"HTTP" and:"tls" help:"The certificate's PEM key." placeholder:"FILE"`
	DrainTimeout time.Duration `group:"HTTP" help:"How long requests may continue after SIGTERM." default:"25s"`

	LogLevel  slog.Level `group:"Diagnostics" help:"debug (every request), info, warn or error." default:"info"`
	LogFormat string     `group:"Diagnostics" help:"text or json." enum:"text,json" default:"text"`
	Profile   string     `group:"Diagnostics" help:"Serve Go's /debug/pprof on this loopback address." placeholder:"ADDRESS"`
}

func (s *serveCommand) Run(ctx context.Context) error {
	s.configureLogging()
	if err := s.validateFlags(); err != nil {
		return err
	}
	if err := s.findSparkCommand(); err != nil {
		slog.Warn("--spark-sql cannot be run, so compactions on Spark will fail", "error", err)
	}
	debug.SetMemoryLimit(memory.HeapBytes(int64(s.Catalog.MemoryLimit)))
	address, err := net.ResolveTCPAddr("tcp", s.Listen)
	if err != nil {
		return fmt.Errorf("--listen: %w", err)
	}
	s.Objects.configureStores(&s.Catalog)
	c, err := server.Open(ctx, s.Catalog)
	if err != nil {
		return err
	}
	defer c.Close()
	if !address.IP.IsLoopback() && !c.Accounts.Enabled() && !s.Catalog.HTTP.AllowAnonymous {
		return fmt.Errorf("anyone who reaches %s could read and drop every table: run `restcatalog bootstrap` "+
			"to turn authentication on, or pass --allow-anonymous", s.Listen)
	}
	if s.Demo {
		if err := c.CreateDemo(ctx); err != nil {
			return fmt.Errorf("--demo: %w", err)
		}
	}
	if s.Profile != "" {
		if err := serveProfiles(s.Profile); err != nil {
			return fmt.Errorf("--profile: %w", err)
		}
	}
	listener, url, err := s.listen(address)
	if err != nil {
		return fmt.Errorf("--listen is %q: %w", s.Listen, err)
	}
	fmt.Printf("restcatalog is listening on %s\n", url)
	if !s.Catalog.HTTP.WorkerOnly {
		printFirstRequest(url, c.Accounts.Enabled())
	}
	return s.serveUntil(ctx, listener, c.Handler)
}

func (s *serveCommand) configureLogging() {
	options := &slog.HandlerOptions{Level: s.LogLevel}
	var handler slog.Handler = slog.NewTextHandler(os.Stderr, options)
	if s.LogFormat == "json" {
		handler = slog.NewJSONHandler(os.Stderr, options)
	}
	slog.SetDefault(slog.New(handlers.LogRequestIDs(handler)))
}

func (s *serveCommand) listen(address *net.TCPAddr) (listener net.Listener, url string, err error) {
	if s.TLSCert == "" {
		if listener, err = net.ListenTCP("tcp", address); err != nil {
			return nil, "", err
		}
		return listener, "http://" + listener.Addr().String(), nil
	}
	certificate, err := tls.LoadX509KeyPair(s.TLSCert, s.TLSKey)
	if err != nil {
		return nil, "", fmt.Errorf("--tls-cert and --tls-key: %w", err)
	}
	if listener, err = tls.Listen("tcp", address.String(), &tls.Config{Certificates: []tls.Certificate{certificate}}); err != nil {
		return nil, "", err
	}
	return listener, "https://" + listener.Addr().String(), nil
}

func printFirstRequest(url string, requiresToken bool) {
	if requiresToken {
		fmt.Printf("Get a token:\n  curl -u \"$RESTCATALOG_CREDENTIAL\" -d grant_type=client_credentials %s/v1/oauth/tokens\n", url)
		return
	}
	fmt.Printf("Open that address for the console, or try:\n"+
		"  printf 'id,name\\n2,b\\n1,a\\n' | curl --data-binary @- '%s/api/v1/namespaces/first/tables/t/rows?format=csv&create=true&sort=id'\n", url)
}

// serveUntil serves until ctx ends, and then lets requests in progress finish.
func (s *serveCommand) serveUntil(ctx context.Context, listener net.Listener, handler http.Handler) error {
	httpServer := &http.Server{
		Handler:           handler,
		ReadHeaderTimeout: 20 * time.Second,
		// Longer than clients keep an idle connection, so that none sends a commit into one that we are closing.
		IdleTimeout: 15 * time.Minute,
		ErrorLog:    slog.NewLogLogger(slog.Default().Handler(), slog.LevelWarn),
	}
	failed := make(chan error, 1)
	go func() { failed <- httpServer.Serve(listener) }()
	select {
	case err := <-failed:
		return err
	case <-ctx.Done():
	}
	slog.Info("draining", "timeout", s.DrainTimeout)
	drain, cancel := context.WithTimeout(context.Background(), s.DrainTimeout)
	defer cancel()
	if httpServer.Shutdown(drain) != nil {
		slog.Warn("drain timeout exceeded; closing the remaining connections")
		return httpServer.Close()
	}
	return nil
}
