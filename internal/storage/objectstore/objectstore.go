// Package objectstore is a storage.FS on S3 and compatible stores, GCS and Azure.
//
// It calls the vendors' SDKs directly, since Iceberg's paths hold percent signs
// that portable blob libraries rewrite on Azure. A store's client is created on
// first use, so no SDK looks for credentials until a path needs it, and again
// if that failed. Reads and small writes are retried for a few seconds, and then fail as
// fault.Unavailable. The SDKs are slow to link, so only the binary imports this.
package objectstore

import (
	"context"
	"errors"
	"io"
	"iter"
	"net"
	"net/http"
	"strings"
	"time"

	"github.com/sethvargo/go-retry"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
)

// Config holds the connection settings of each object store.
type Config struct {
	S3    S3Config
	GCS   GCSConfig
	Azure AzureConfig
}

// vendor is the part of each SDK that Store needs. Only upload retries by itself.
type vendor interface {
	// get returns the bytes from offset on, and their count. A length of 0 means all.
	get(ctx context.Context, object storage.URI, offset, length int64) (io.ReadCloser, int64, error)
	stat(ctx context.Context, object storage.URI) (storage.Info, error)
	put(ctx context.Context, object storage.URI, data []byte) error
	// upload writes in parts, and makes no object unless data ends in io.EOF.
	upload(ctx context.Context, object storage.URI, data io.Reader) error
	remove(ctx context.Context, object storage.URI) error
	// list returns one page of the objects whose keys, given as Path, start with the prefix.
	list(ctx context.Context, prefix storage.URI, token string) (page []storage.Info, next string, err error)
	// parseError returns the HTTP status and error code of the store's response, or zero values if there was none.
	parseError(err error) (status int, code string)
}

// Store accesses objects in any bucket. It implements storage.FS and storage.Delegator.
type Store struct {
	config  Config
	s3      func() (*s3Vendor, error)
	vendors map[string]func() (vendor, error)
}

// New returns a store without sending any request.
func New(config Config) *Store {
	s := &Store{config: config}
	s.s3 = cacheOnSuccess(func() (*s3Vendor, error) { return newS3(config.S3) })
	s.vendors = map[string]func() (vendor, error){
		"s3":    func() (vendor, error) { return s.s3() },
		"gs":    cacheOnSuccess(func() (vendor, error) { return newGCS(config.GCS) }),
		"abfss": cacheOnSuccess(func() (vendor, error) { return newAzure(config.Azure) }),
	}
	return s
}

const (
	connectTimeout = 2 * time.Second
	// callTimeout is a request's base timeout; each transferred MiB adds one second.
	callTimeout = 10 * time.Second
	// retryWindow is the time after the first attempt in which a failure is retried.
	retryWindow = 5 * time.Second
	maxAttempts = 4
)

func getTransferTimeout(bytes int64) time.Duration {
	return callTimeout + time.Duration(bytes>>20)*time.Second
}

func tuneTransport(t *http.Transport) {
	t.DialContext = (&net.Dialer{Timeout: connectTimeout, KeepAlive: 15 * time.Second}).DialContext
	t.MaxIdleConns, t.MaxIdleConnsPerHost = 256, 64
	t.DisableCompression = true
}

func newTransport() *http.Transport {
	t := http.DefaultTransport.(*http.Transport).Clone()
	tuneTransport(t)
	return t
}

// object is one path, with the client that serves it.
type object struct {
	vendor
	uri  storage.URI
	path string
}

func (s *Store) resolveObject(path string) (object, error) {
	uri, err := storage.ParseURI(path)
	if err != nil {
		return object{}, err
	}
	client, err := s.vendors[uri.Scheme]()
	if err != nil {
		return object{}, fault.New(fault.Unavailable, "cannot set up access to %s: %w", path, err)
	}
	return object{client, uri, path}, nil
}

var errTimeout = errors.New("the request to the object store timed out")

// requestBackoff waits about 75, 150 and 300 ms between attempts.
var requestBackoff = retry.WithMaxRetries(maxAttempts-1, retry.WithJitterPercent(33, retry.NewExponential(75*time.Millisecond)))

// retry runs an idempotent request, including the read of its response body, which the SDKs'
// retryers do not cover. The request may reset its deadline once it knows the body's size.
func (o object) retry(ctx context.Context, timeout time.Duration, request func(ctx context.Context, deadline *time.Timer) error) error {
	start := time.Now()
	err := retry.Do(ctx, requestBackoff, func(ctx context.Context) error {
		ctx, cancel := context.WithCancelCause(ctx)
		defer cancel(nil)
		deadline := time.AfterFunc(timeout, func() { cancel(errTimeout) })
		err := request(ctx, deadline)
		if !deadline.Stop() && err != nil {
			err = errTimeout
		}
		if err != nil && o.isTransient(err) && time.Since(start) <= retryWindow {
			return retry.RetryableError(err)
		}
		return err
	})
	if err != nil && ctx.Err() != nil {
		return ctx.Err()
	}
	return o.classify(err)
}

// isTransient reports whether a retry may succeed.
func (o object) isTransient(err error) bool {
	status, code := o.parseError(err)
	return fault.KindOf(err) == fault.Internal && (status < 300 || status >= 500 ||
		status == http.StatusTooManyRequests || status == http.StatusRequestTimeout || code == "RequestTimeout")
}

// classify includes only an error response's status and code, since its body can contain the request's credentials.
func (o object) classify(err error) error {
	status, code := o.parseError(err)
	switch {
	case err == nil || fault.KindOf(err) != fault.Internal:
		return err
	case status == 0:
		if cause, ok := errors.AsType[*net.OpError](err); ok {
			err = cause
		}
		return fault.New(fault.Unavailable, "storage is unavailable for %s: %v", o.path, err)
	case status == http.StatusNotFound && code != "NoSuchBucket" && code != "ContainerNotFound" && code != "NoSuchUpload":
		return storage.NotFound(o.path)
	case status == http.StatusRequestedRangeNotSatisfiable:
		return fault.New(fault.Corrupt, "%s is shorter than it was when opened", o.path)
	case strings.Contains(code, "KeyTooLong") || strings.Contains(code, "InvalidObjectName"):
		return fault.New(fault.Invalid, "the store does not accept the name %s: %s", o.path, code)
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return fault.New(fault.Unavailable, "the store refused the server's credentials for %s: %d %s", o.path, status, code)
	}
	return fault.New(fault.Unavailable, "the store returned %d %s for %s", status, code, o.path)
}

// ReadFile implements storage.FS.
func (s *Store) ReadFile(ctx context.Context, path string) (data []byte, err error) {
	o, err := s.resolveObject(path)
	if err != nil {
		return nil, err
	}
	err = o.retry(ctx, callTimeout, func(ctx context.Context, deadline *time.Timer) error {
		body, size, err := o.get(ctx, o.uri, 0, 0)
		if err != nil {
			return err
		}
		defer func() { _ = body.Close() }()
		if size < 0 { // the response is chunked
			info, err := o.stat(ctx, o.uri)
			if size = info.Size; err != nil {
				return err
			}
		}
		deadline.Reset(getTransferTimeout(size))
		data, err = storage.ReadAll(path, body, size)
		return err
	})
	return data, err
}

// WriteFile implements storage.FS.
func (s *Store) WriteFile(ctx context.Context, path string, data []byte) error {
	o, err := s.resolveObject(path)
	if err != nil {
		return err
	}
	if len(data) > partBytes {
		return storage.WriteAll(ctx, s, path, data)
	}
	return o.write(ctx, data)
}

func (o object) write(ctx context.Context, data []byte) error {
	return o.retry(ctx, getTransferTimeout(int64(len(data))), func(ctx context.Context, _ *time.Timer) error {
		return o.put(ctx, o.uri, data)
	})
}

// Stat implements storage.FS.
func (s *Store) Stat(ctx context.Context, path string) (storage.Info, error) {
	o, err := s.resolveObject(path)
	if err != nil {
		return storage.Info{}, err
	}
	return o.statWithRetries(ctx)
}

func (o object) statWithRetries(ctx context.Context) (info storage.Info, err error) {
	err = o.retry(ctx, callTimeout, func(ctx context.Context, _ *time.Timer) (err error) {
		info, err = o.stat(ctx, o.uri)
		return err
	})
	info.Path = o.path
	return info, err
}

// Remove implements storage.FS.
func (s *Store) Remove(ctx context.Context, path string) error {
	o, err := s.resolveObject(path)
	if err != nil {
		return err
	}
	err = o.retry(ctx, callTimeout, func(ctx context.Context, _ *time.Timer) error { return o.remove(ctx, o.uri) })
	if fault.Is(err, fault.NotFound) {
		return nil
	}
	return err
}

// List implements storage.FS.
func (s *Store) List(ctx context.Context, directory string) iter.Seq2[storage.Info, error] {
	return func(yield func(storage.Info, error) bool) {
		o, err := s.resolveObject(storage.Join(directory))
		for token, more := "", true; more && err == nil; more = token != "" {
			var page []storage.Info
			from := token
			err = o.retry(ctx, 3*callTimeout, func(ctx context.Context, _ *time.Timer) (err error) {
				page, token, err = o.list(ctx, o.uri, from)
				return err
			})
			for _, info := range page {
				if strings.HasSuffix(info.Path, "/") { // a directory marker
					continue
				}
				info.Path = o.uri.Scheme + "://" + o.uri.Bucket + "/" + info.Path
				if !yield(info, nil) {
					return
				}
			}
		}
		if err != nil {
			yield(storage.Info{}, err)
		}
	}
}
