package objectstore

import (
	"bytes"
	"cmp"
	"context"
	"errors"
	"fmt"
	"io"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	"github.com/aws/aws-sdk-go-v2/aws/ratelimit"
	"github.com/aws/aws-sdk-go-v2/aws/retry"
	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	awsconfig "github.com/aws/aws-sdk-go-v2/config"
	"github.com/aws/aws-sdk-go-v2/credentials"
	"github.com/aws/aws-sdk-go-v2/feature/s3/transfermanager"
	"github.com/aws/aws-sdk-go-v2/service/s3"
	"github.com/aws/smithy-go"

	"github.com/restcatalog/restcatalog/internal/storage"
)

// ClientAccess selects how clients get access to S3.
type ClientAccess string

// The access modes.
const (
	// AccessAuto vends credentials where STS allows it, and signs for a client that requests signing.
	// On a store other than AWS, an authenticated caller's credentials are read-only, and its writes are signed.
	AccessAuto ClientAccess = "auto"
	// AccessCredentials trusts any store to confine write credentials to their session policy.
	AccessCredentials ClientAccess = "credentials"
	AccessSigning     ClientAccess = "signing"
	// AccessNone leaves clients to use keys of their own.
	AccessNone ClientAccess = "none"
)

// S3Config holds the connection settings of S3. Empty fields come from the SDK's default configuration chain.
type S3Config struct {
	// Endpoint is a compatible store's URL.
	Endpoint string
	// ClientEndpoint is that store's URL for clients, if it differs.
	ClientEndpoint string
	// VirtualHosts puts the bucket in Endpoint's host name, not in the path.
	VirtualHosts                 bool
	Region                       string
	AccessKeyID, SecretAccessKey string

	ClientAccess ClientAccess
	// RoleARN is the role that vended credentials narrow. AWS needs one; MinIO does not.
	RoleARN string
	// STSEndpoint defaults to Endpoint.
	STSEndpoint string
	// CredentialLifetime defaults to an hour.
	CredentialLifetime time.Duration
}

// awsEndpoint matches S3's own host names, which include its FIPS, dual-stack and VPC endpoints.
var awsEndpoint = regexp.MustCompile(`(^|\.)s3(-fips)?(\.dualstack)?([.-][a-z]{2}(-[a-z]+)+-\d)?(\.vpce)?\.amazonaws\.com(\.cn)?$`)

// isAWS reports whether the store is Amazon S3 itself.
func (c S3Config) isAWS() bool {
	endpoint, err := url.Parse(c.Endpoint)
	return c.Endpoint == "" || (err == nil && awsEndpoint.MatchString(endpoint.Hostname()))
}

type s3Vendor struct {
	config   S3Config
	aws      aws.Config
	client   *s3.Client
	uploader *transfermanager.Client
	vending  *credentialVendor
}

func newS3(config S3Config) (*s3Vendor, error) {
	options := []func(*awsconfig.LoadOptions) error{
		awsconfig.WithRegion(config.Region),
		awsconfig.WithDefaultRegion("us-east-1"),
		awsconfig.WithHTTPClient(awshttp.NewBuildableClient().WithTransportOptions(tuneTransport)),
		awsconfig.WithRetryer(func() aws.Retryer {
			return retry.NewStandard(func(o *retry.StandardOptions) {
				o.MaxAttempts, o.MaxBackoff, o.RateLimiter = maxAttempts, 500*time.Millisecond, ratelimit.None
			})
		}),
	}
	if config.AccessKeyID != "" {
		options = append(options, awsconfig.WithCredentialsProvider(
			credentials.NewStaticCredentialsProvider(config.AccessKeyID, config.SecretAccessKey, "")))
	}
	settings, err := awsconfig.LoadDefaultConfig(context.Background(), options...)
	if err != nil {
		return nil, err
	}
	config.Endpoint = strings.TrimSuffix(cmp.Or(config.Endpoint, aws.ToString(s3.NewFromConfig(settings).Options().BaseEndpoint)), "/")
	config.ClientEndpoint = strings.TrimSuffix(cmp.Or(config.ClientEndpoint, config.Endpoint), "/")
	config.ClientAccess = cmp.Or(config.ClientAccess, AccessAuto)
	if config.Endpoint != "" { // many compatible stores reject the SDK's trailing checksums
		settings.RequestChecksumCalculation = aws.RequestChecksumCalculationWhenRequired
	}
	retrying := s3.NewFromConfig(settings, func(o *s3.Options) {
		o.DisableLogOutputChecksumValidationSkipped = true
		if config.Endpoint != "" {
			o.BaseEndpoint, o.UsePathStyle = &config.Endpoint, !config.VirtualHosts
		}
	})
	return &s3Vendor{
		config: config,
		aws:    settings,
		client: s3.New(retrying.Options(), func(o *s3.Options) { o.Retryer = aws.NopRetryer{} }),
		uploader: transfermanager.New(retrying, func(o *transfermanager.Options) {
			o.PartSizeBytes, o.MultipartUploadThreshold, o.Concurrency = partBytes, partBytes, parallelParts
			o.FailTimeout, o.RequestChecksumCalculation = callTimeout, settings.RequestChecksumCalculation
		}),
		vending: newCredentialVendor(config, settings),
	}, nil
}

func formatRange(offset, length int64) string {
	return fmt.Sprintf("bytes=%d-%d", offset, offset+length-1)
}

func (v *s3Vendor) get(ctx context.Context, object storage.URI, offset, length int64) (io.ReadCloser, int64, error) {
	input := &s3.GetObjectInput{Bucket: &object.Bucket, Key: &object.Key}
	if length > 0 {
		input.Range = new(formatRange(offset, length))
	}
	response, err := v.client.GetObject(ctx, input)
	if err != nil {
		return nil, 0, err
	}
	return response.Body, *cmp.Or(response.ContentLength, new(int64(-1))), nil
}

func (v *s3Vendor) stat(ctx context.Context, object storage.URI) (storage.Info, error) {
	response, err := v.client.HeadObject(ctx, &s3.HeadObjectInput{Bucket: &object.Bucket, Key: &object.Key})
	if err != nil {
		return storage.Info{}, err
	}
	return storage.Info{Size: aws.ToInt64(response.ContentLength), ModTime: aws.ToTime(response.LastModified)}, nil
}

func (v *s3Vendor) put(ctx context.Context, object storage.URI, data []byte) error {
	_, err := v.client.PutObject(ctx, &s3.PutObjectInput{Bucket: &object.Bucket, Key: &object.Key, Body: bytes.NewReader(data)})
	return err
}

func (v *s3Vendor) upload(ctx context.Context, object storage.URI, data io.Reader) error {
	_, err := v.uploader.UploadObject(ctx, &transfermanager.UploadObjectInput{Bucket: &object.Bucket, Key: &object.Key, Body: data})
	return err
}

func (v *s3Vendor) remove(ctx context.Context, object storage.URI) error {
	_, err := v.client.DeleteObject(ctx, &s3.DeleteObjectInput{Bucket: &object.Bucket, Key: &object.Key})
	return err
}

func (v *s3Vendor) list(ctx context.Context, prefix storage.URI, token string) ([]storage.Info, string, error) {
	input := &s3.ListObjectsV2Input{Bucket: &prefix.Bucket, Prefix: &prefix.Key}
	if token != "" {
		input.ContinuationToken = &token
	}
	response, err := v.client.ListObjectsV2(ctx, input)
	if err != nil {
		return nil, "", err
	}
	page := make([]storage.Info, len(response.Contents))
	for i, item := range response.Contents {
		page[i] = storage.Info{Path: aws.ToString(item.Key), Size: aws.ToInt64(item.Size), ModTime: aws.ToTime(item.LastModified)}
	}
	return page, aws.ToString(response.NextContinuationToken), nil
}

func (*s3Vendor) parseError(err error) (status int, code string) {
	if response, ok := errors.AsType[*awshttp.ResponseError](err); ok {
		status = response.HTTPStatusCode()
	}
	if response, ok := errors.AsType[smithy.APIError](err); ok {
		code = response.ErrorCode()
	}
	return status, code
}
