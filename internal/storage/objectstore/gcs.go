package objectstore

import (
	"bytes"
	"context"
	"errors"
	"io"
	"net/http"
	"time"

	"google.golang.org/api/googleapi"
	"google.golang.org/api/option"
	gcs "google.golang.org/api/storage/v1"
	googlehttp "google.golang.org/api/transport/http"

	"github.com/restcatalog/restcatalog/internal/storage"
)

// GCSConfig holds the connection settings of Google Cloud Storage.
type GCSConfig struct {
	// Endpoint is an emulator's URL, to which no credentials are sent. Without
	// it, Google's Application Default Credentials are used.
	Endpoint string
}

type gcsVendor struct {
	objects *gcs.ObjectsService
}

func newGCS(config GCSConfig) (vendor, error) {
	ctx := context.Background()
	client := &http.Client{Transport: newTransport()}
	options := []option.ClientOption{option.WithHTTPClient(client)}
	if config.Endpoint != "" {
		options = append(options, option.WithEndpoint(storage.Join(config.Endpoint, "storage/v1/")))
	} else {
		var err error
		if client.Transport, err = googlehttp.NewTransport(ctx, client.Transport, option.WithScopes(gcs.DevstorageReadWriteScope)); err != nil {
			return nil, err
		}
	}
	service, err := gcs.NewService(ctx, options...)
	if err != nil {
		return nil, err
	}
	return gcsVendor{service.Objects}, nil
}

func (v gcsVendor) get(ctx context.Context, object storage.URI, offset, length int64) (io.ReadCloser, int64, error) {
	call := v.objects.Get(object.Bucket, object.Key).Context(ctx)
	if length > 0 {
		call.Header().Set("Range", formatRange(offset, length))
	}
	response, err := call.Download()
	if err != nil {
		return nil, 0, err
	}
	return response.Body, response.ContentLength, nil
}

func (v gcsVendor) stat(ctx context.Context, object storage.URI) (storage.Info, error) {
	response, err := v.objects.Get(object.Bucket, object.Key).Context(ctx).Do()
	if err != nil {
		return storage.Info{}, err
	}
	return convertGCSInfo(response)
}

func convertGCSInfo(object *gcs.Object) (storage.Info, error) {
	modified, err := time.Parse(time.RFC3339, object.Updated)
	return storage.Info{Path: object.Name, Size: int64(object.Size), ModTime: modified}, err
}

func (v gcsVendor) insert(ctx context.Context, object storage.URI, data io.Reader, chunkBytes int) *gcs.ObjectsInsertCall {
	return v.objects.Insert(object.Bucket, &gcs.Object{Name: object.Key}).Context(ctx).
		Media(data, googleapi.ContentType("application/octet-stream"), googleapi.ChunkSize(chunkBytes), googleapi.ChunkRetryDeadline(retryWindow))
}

func (v gcsVendor) put(ctx context.Context, object storage.URI, data []byte) error {
	_, err := v.insert(ctx, object, bytes.NewReader(data), 0).Do()
	return err
}

func (v gcsVendor) upload(ctx context.Context, object storage.URI, data io.Reader) error {
	_, err := v.insert(ctx, object, data, partBytes).Do()
	return err
}

func (v gcsVendor) remove(ctx context.Context, object storage.URI) error {
	return v.objects.Delete(object.Bucket, object.Key).Context(ctx).Do()
}

func (v gcsVendor) list(ctx context.Context, prefix storage.URI, token string) ([]storage.Info, string, error) {
	response, err := v.objects.List(prefix.Bucket).Prefix(prefix.Key).PageToken(token).
		Fields("nextPageToken", "items(name,size,updated)").Context(ctx).Do()
	if err != nil {
		return nil, "", err
	}
	page := make([]storage.Info, len(response.Items))
	for i, item := range response.Items {
		if page[i], err = convertGCSInfo(item); err != nil {
			return nil, "", err
		}
	}
	return page, response.NextPageToken, nil
}

func (gcsVendor) parseError(err error) (status int, code string) {
	if response, ok := errors.AsType[*googleapi.Error](err); ok {
		return response.Code, http.StatusText(response.Code)
	}
	return 0, ""
}
