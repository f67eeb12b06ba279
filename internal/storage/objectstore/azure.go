package objectstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"io"
	"net/http"
	"regexp"
	"strings"
	"sync"
	"time"

	"github.com/Azure/azure-sdk-for-go/sdk/azcore"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/policy"
	"github.com/Azure/azure-sdk-for-go/sdk/azcore/streaming"
	"github.com/Azure/azure-sdk-for-go/sdk/azidentity"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/blockblob"
	"github.com/Azure/azure-sdk-for-go/sdk/storage/azblob/container"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
)

// AzureConfig holds the connection settings of Azure Blob Storage and Data Lake Storage.
type AzureConfig struct {
	// Endpoint replaces https://ACCOUNT.blob.core.windows.net, for an emulator or a private link.
	Endpoint string
	// AccountKey is the account's shared key. Without it, DefaultAzureCredential is used.
	AccountKey string
}

var azureAuthority = regexp.MustCompile(`^([a-z0-9$-]+)@([a-z0-9]+)\.dfs\.([a-z0-9.-]+)$`)

type azureVendor struct {
	config     AzureConfig
	options    *container.ClientOptions
	identity   azcore.TokenCredential
	containers sync.Map // container@host to *container.Client
}

func newAzure(config AzureConfig) (vendor, error) {
	v := &azureVendor{config: config, options: &container.ClientOptions{
		Transport: &http.Client{Transport: newTransport()},
		Retry:     policy.RetryOptions{MaxRetries: -1},
		Telemetry: policy.TelemetryOptions{Disabled: true}}}
	var err error
	if config.AccountKey == "" {
		v.identity, err = azidentity.NewDefaultAzureCredential(nil)
	}
	return v, err
}

func (v *azureVendor) container(authority string) (*container.Client, error) {
	if client, ok := v.containers.Load(authority); ok {
		return client.(*container.Client), nil
	}
	parts := azureAuthority.FindStringSubmatch(authority)
	if parts == nil {
		return nil, fault.New(fault.Invalid, "%q is not of the form CONTAINER@ACCOUNT.dfs.core.windows.net", authority)
	}
	name, account, domain := parts[1], parts[2], parts[3]
	client, err := v.connect(account, storage.Join(cmp.Or(v.config.Endpoint, "https://"+account+".blob."+domain), name))
	if err != nil {
		return nil, fault.New(fault.Unavailable, "cannot set up access to %s: %w", authority, err)
	}
	v.containers.Store(authority, client)
	return client, nil
}

func (v *azureVendor) connect(account, address string) (*container.Client, error) {
	if v.identity != nil {
		return container.NewClient(address, v.identity, v.options)
	}
	key, err := container.NewSharedKeyCredential(account, v.config.AccountKey)
	if err != nil {
		return nil, err
	}
	return container.NewClientWithSharedKeyCredential(address, key, v.options)
}

func (v *azureVendor) withBlob(object storage.URI, call func(*blockblob.Client) error) error {
	client, err := v.container(object.Bucket)
	if err != nil {
		return err
	}
	return call(client.NewBlockBlobClient(object.Key))
}

func (v *azureVendor) get(ctx context.Context, object storage.URI, offset, length int64) (body io.ReadCloser, size int64, err error) {
	err = v.withBlob(object, func(client *blockblob.Client) error {
		response, err := client.DownloadStream(ctx, &blob.DownloadStreamOptions{Range: blob.HTTPRange{Offset: offset, Count: length}})
		body, size = response.Body, *cmp.Or(response.ContentLength, new(int64(-1)))
		return err
	})
	return body, size, err
}

func (v *azureVendor) stat(ctx context.Context, object storage.URI) (info storage.Info, err error) {
	err = v.withBlob(object, func(client *blockblob.Client) error {
		response, err := client.GetProperties(ctx, nil)
		info = convertAzureInfo("", response.ContentLength, response.LastModified)
		return err
	})
	return info, err
}

// convertAzureInfo treats a blob without a timestamp as new, so that clean-up keeps it.
func convertAzureInfo(key string, size *int64, modified *time.Time) storage.Info {
	return storage.Info{Path: key, Size: *cmp.Or(size, new(int64)), ModTime: *cmp.Or(modified, new(time.Now()))}
}

func (v *azureVendor) put(ctx context.Context, object storage.URI, data []byte) error {
	return v.withBlob(object, func(client *blockblob.Client) error {
		_, err := client.Upload(ctx, streaming.NopCloser(bytes.NewReader(data)), nil)
		return err
	})
}

func (v *azureVendor) upload(ctx context.Context, object storage.URI, data io.Reader) error {
	ctx = policy.WithRetryOptions(ctx, policy.RetryOptions{
		MaxRetries: maxAttempts - 1, RetryDelay: 50 * time.Millisecond, MaxRetryDelay: time.Second, TryTimeout: getTransferTimeout(partBytes),
	})
	return v.withBlob(object, func(client *blockblob.Client) error {
		_, err := client.UploadStream(ctx, data, &blockblob.UploadStreamOptions{BlockSize: partBytes, Concurrency: parallelParts})
		return err
	})
}

func (v *azureVendor) remove(ctx context.Context, object storage.URI) error {
	return v.withBlob(object, func(client *blockblob.Client) error {
		_, err := client.Delete(ctx, nil)
		return err
	})
}

func (v *azureVendor) list(ctx context.Context, prefix storage.URI, token string) ([]storage.Info, string, error) {
	client, err := v.container(prefix.Bucket)
	if err != nil {
		return nil, "", err
	}
	options := &container.ListBlobsFlatOptions{Prefix: &prefix.Key, Include: container.ListBlobsInclude{Metadata: true}}
	if token != "" {
		options.Marker = &token
	}
	response, err := client.NewListBlobsFlatPager(options).NextPage(ctx)
	if err != nil {
		return nil, "", err
	}
	var page []storage.Info
	for _, item := range response.Segment.BlobItems {
		if !isAzureDirectory(item) {
			page = append(page, convertAzureInfo(*item.Name, item.Properties.ContentLength, item.Properties.LastModified))
		}
	}
	return page, *cmp.Or(response.NextMarker, new(string)), nil
}

// isAzureDirectory detects the blobs that represent directories in a hierarchical namespace.
func isAzureDirectory(item *container.BlobItem) bool {
	for key := range item.Metadata {
		if strings.EqualFold(key, "hdi_isfolder") {
			return true
		}
	}
	return false
}

func (*azureVendor) parseError(err error) (status int, code string) {
	if response, ok := errors.AsType[*azcore.ResponseError](err); ok {
		return response.StatusCode, response.ErrorCode
	}
	return 0, ""
}
