package objectstore

import (
	"context"
	"crypto/sha256"
	"encoding/hex"
	"encoding/xml"
	"errors"
	"fmt"
	"net/http"
	"net/url"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/smithy-go/encoding/httpbinding"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
)

const (
	payloadHashHeader = "X-Amz-Content-Sha256"
	unsignedPayload   = "UNSIGNED-PAYLOAD"
)

// The query parameters and x-amz- headers of plain reads and writes. Others
// affect access lists, policies, locks, old versions or other objects.
var (
	objectParameters = []string{"x-id", "uploads", "uploadId", "partNumber"}
	listParameters   = []string{"x-id", "list-type", "prefix", "delimiter", "encoding-type", "max-keys", "continuation-token", "start-after", "fetch-owner"}
	harmlessHeader   = regexp.MustCompile(`^x-amz-(content-sha256|te|trailer|user-agent|api-version|decoded-content-length|` +
		`storage-class|tagging|mp-object-size|sdk-checksum-algorithm|checksum-[a-z0-9]+|server-side-encryption[a-z0-9-]*)$`)
	awsHost = regexp.MustCompile(`^(?:(.+)\.)?s3(?:-fips)?(?:\.dualstack)?(?:[.-][a-z]{2}(?:-[a-z]+)+-\d)?\.amazonaws\.com(?:\.cn)?$`)
)

// Sign implements storage.Delegator.
func (s *Store) Sign(ctx context.Context, scopes []storage.Scope, request storage.SignRequest) (storage.Signature, error) {
	scopes = slices.DeleteFunc(slices.Clone(scopes), func(s storage.Scope) bool { return !strings.HasPrefix(s.Location, "s3://") })
	if mode := s.config.S3.ClientAccess; len(scopes) == 0 || mode == AccessNone || mode == AccessCredentials {
		return storage.Signature{}, fault.New(fault.Forbidden, "this server signs no requests for this table")
	}
	v, err := s.s3()
	if err != nil {
		return storage.Signature{}, fault.New(fault.Unavailable, "cannot set up access to S3: %w", err)
	}
	call, err := parseS3Call(v.config, request)
	if err != nil {
		return storage.Signature{}, fault.New(fault.Forbidden, "cannot sign this request: %w", err)
	}
	covering := slices.IndexFunc(scopes, call.isWithin)
	if covering < 0 {
		return storage.Signature{}, fault.New(fault.Forbidden, "your rights on this table do not cover %s %s", request.Method, strings.Join(call.paths, ", "))
	}
	keys, err := s.getSigningKeys(ctx, v, scopes[covering], call)
	if err != nil {
		return storage.Signature{}, err
	}
	return v.sign(ctx, call, keys)
}

// getSigningKeys prefers keys that the store itself confines to the scope, whatever a client adds to its request.
func (s *Store) getSigningKeys(ctx context.Context, v *s3Vendor, scope storage.Scope, call *s3Call) (aws.Credentials, error) {
	if v.config.ClientAccess == AccessAuto {
		o, err := s.resolveObject(scope.Location)
		if err != nil {
			return aws.Credentials{}, err
		}
		if narrow, err := v.getCredentials(ctx, o, scope); err != nil || narrow != nil {
			return aws.Credentials{AccessKeyID: narrow[keyIDProperty], SecretAccessKey: narrow[secretProperty], SessionToken: narrow[tokenProperty]}, err
		}
	}
	// MinIO does not hold the body of such a request to its signed hash, so the signature would delete any key.
	if call.keysInBody && v.config.Endpoint != "" {
		return aws.Credentials{}, fault.New(fault.Forbidden, "without STS, a delete of several objects cannot be limited to one table; delete them one by one")
	}
	keys, err := v.aws.Credentials.Retrieve(ctx)
	if err != nil {
		return keys, fault.New(fault.Unavailable, "the server has no S3 credentials: %w", err)
	}
	return keys, nil
}

// s3Call is a client's request, reduced to what will be signed.
type s3Call struct {
	request *http.Request
	// sent holds the client's own headers.
	sent        http.Header
	payloadHash string
	// paths are the objects, or the prefix, that it touches.
	paths              []string
	writes, keysInBody bool
}

func (c *s3Call) isWithin(scope storage.Scope) bool {
	return (scope.Write || !c.writes) &&
		!slices.ContainsFunc(c.paths, func(path string) bool { return !strings.HasPrefix(path, scope.Location+"/") })
}

func parseS3Call(config S3Config, requested storage.SignRequest) (*s3Call, error) {
	request, err := http.NewRequest(requested.Method, requested.URI, nil)
	if err != nil {
		return nil, errors.New("its method or URI is malformed")
	}
	query, err := url.ParseQuery(request.URL.RawQuery)
	if err != nil || request.URL.User != nil || request.URL.Fragment != "" {
		return nil, errors.New("its URI is malformed")
	}
	bucket, key, err := parseBucketAndKey(config, request.URL)
	if err != nil {
		return nil, err
	}
	// The signature then covers exactly the key that is checked, regardless of its URL encoding.
	request.URL.RawPath = httpbinding.EscapePath(request.URL.Path, false)

	call := &s3Call{request: request, sent: http.Header{}, payloadHash: unsignedPayload}
	if err := call.selectHeaders(requested.Headers); err != nil {
		return nil, err
	}
	keys, allowed, err := call.parseOperation(key, query, requested.Body)
	if err != nil {
		return nil, err
	}
	for name, values := range query {
		if !slices.Contains(allowed, name) || len(values) > 1 {
			return nil, fmt.Errorf("the parameter %q is not allowed", name)
		}
	}
	for _, key := range keys {
		path := "s3://" + bucket + "/" + key
		if _, err := storage.ParseURI(path); err != nil {
			return nil, err
		}
		call.paths = append(call.paths, path)
	}
	return call, nil
}

// parseBucketAndKey finds the bucket and key in a URL of the configured store.
func parseBucketAndKey(config S3Config, address *url.URL) (bucket, key string, err error) {
	host, path := strings.ToLower(address.Host), address.Path
	if config.ClientEndpoint == "" {
		match := awsHost.FindStringSubmatch(host)
		if match == nil {
			return "", "", fmt.Errorf("%s is not an S3 host", host)
		}
		bucket = match[1]
	} else {
		endpoint, err := url.Parse(config.ClientEndpoint)
		if err != nil {
			return "", "", err
		}
		known := host == strings.ToLower(endpoint.Host)
		if !known && config.VirtualHosts {
			bucket, known = strings.CutSuffix(host, "."+strings.ToLower(endpoint.Host))
		}
		var below bool
		if path, below = strings.CutPrefix(path, endpoint.Path); !known || !below {
			return "", "", fmt.Errorf("%s is not the warehouse's endpoint", host)
		}
	}
	key = strings.TrimPrefix(path, "/")
	if bucket == "" {
		bucket, key, _ = strings.Cut(key, "/")
	}
	return bucket, key, nil
}

// selectHeaders keeps the x-amz- headers, which S3 requires to be signed. Range and
// similar headers stay unsigned, so that one signature serves all reads of a file.
func (c *s3Call) selectHeaders(headers map[string][]string) error {
	for name, values := range headers {
		lower := strings.ToLower(name)
		if !strings.HasPrefix(lower, "x-amz-") {
			continue
		}
		if !harmlessHeader.MatchString(lower) {
			return fmt.Errorf("the header %q is not allowed", name)
		}
		for _, value := range values {
			c.sent.Add(name, value)
			c.request.Header.Add(name, value)
		}
	}
	if hash := c.sent.Get(payloadHashHeader); hash != "" {
		c.payloadHash = hash
	}
	return nil
}

// parseOperation returns the keys that the request touches, and the parameters that it may have.
func (c *s3Call) parseOperation(key string, query url.Values, body string) (keys, parameters []string, err error) {
	switch method := c.request.Method; {
	case key != "" && (method == http.MethodGet || method == http.MethodHead):
		c.writes = query.Has("uploadId")
		return []string{key}, []string{"x-id", "uploadId", "partNumber"}, nil
	case key != "" && (method == http.MethodPut || method == http.MethodDelete ||
		method == http.MethodPost && (query.Has("uploads") || query.Has("uploadId"))):
		c.writes = true
		return []string{key}, objectParameters, nil
	case key == "" && method == http.MethodGet && query.Has("prefix"):
		return []string{query.Get("prefix")}, listParameters, nil
	case key == "" && method == http.MethodPost && query.Has("delete"):
		// The keys are in the body, so the signature must cover it.
		hash := sha256.Sum256([]byte(body))
		c.writes, c.keysInBody, c.payloadHash = true, true, hex.EncodeToString(hash[:])
		keys, err := parseDeleteKeys(body)
		return keys, []string{"x-id", "delete"}, err
	}
	return nil, nil, errors.New("it is not a read, write, listing or delete of objects")
}

func parseDeleteKeys(body string) ([]string, error) {
	var request struct {
		Objects []struct {
			Keys     []string `xml:"Key"`
			Versions []string `xml:"VersionId"`
		} `xml:"Object"`
	}
	if err := xml.Unmarshal([]byte(body), &request); err != nil || len(request.Objects) == 0 {
		return nil, errors.New("its body does not list the objects to delete")
	}
	var keys []string
	for _, object := range request.Objects {
		if len(object.Keys) != 1 || len(object.Versions) > 0 {
			return nil, errors.New("each object to delete must have one key and no version")
		}
		keys = append(keys, object.Keys[0])
	}
	return keys, nil
}

func (v *s3Vendor) sign(ctx context.Context, call *s3Call, keys aws.Credentials) (storage.Signature, error) {
	request := call.request
	request.Header.Set(payloadHashHeader, call.payloadHash)
	// AWS refuses an x-amz- header that was not signed, but MinIO does not, and
	// so would let a write be turned into one of two calls that reach other keys.
	if v.config.Endpoint != "" && request.Method == http.MethodPut {
		request.Header.Set("X-Amz-Copy-Source-If-Match", "none")        // a write ignores this, and no copy meets it
		request.Header.Set("X-Amz-Meta-Snowball-Auto-Extract", "false") // or the body is unpacked as an archive
	}
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	if err := signer.SignHTTP(ctx, keys, request, call.payloadHash, "s3", v.aws.Region, time.Now()); err != nil {
		return storage.Signature{}, err
	}
	// PyIceberg adds what it is given to what it has, so a repeated header would be doubled.
	for name, values := range call.sent {
		if slices.Equal(request.Header[name], values) {
			request.Header.Del(name)
		}
	}
	return storage.Signature{URI: request.URL.String(), Headers: request.Header}, nil
}
