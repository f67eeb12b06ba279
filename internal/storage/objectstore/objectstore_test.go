package objectstore

import (
	"fmt"
	"io"
	"net/http"
	"net/http/httptest"
	"strings"
	"sync/atomic"
	"testing"
	"time"

	"github.com/stretchr/testify/assert"
	"github.com/stretchr/testify/require"

	"github.com/restcatalog/restcatalog/internal/fault"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/internal/storage/storagetest"
)

const secret = "c2VydmVyLXNlY3JldA=="

var buckets = []string{"s3://lake", "gs://lake", "abfss://lake@account.dfs.core.windows.net"}

// newFakeStores points every kind of store at a handler, to inject faults that real stores cannot produce on demand.
func newFakeStores(t *testing.T, handler http.HandlerFunc, change ...func(*S3Config)) *Store {
	server := httptest.NewServer(handler)
	t.Cleanup(server.Close)
	config := Config{
		S3:    S3Config{Endpoint: server.URL, Region: "us-east-1", AccessKeyID: "id", SecretAccessKey: secret},
		GCS:   GCSConfig{Endpoint: server.URL},
		Azure: AzureConfig{Endpoint: server.URL + "/account", AccountKey: secret},
	}
	for _, apply := range change {
		apply(&config.S3)
	}
	return New(config)
}

func TestReadRetriesThrottlingAndATruncatedBody(t *testing.T) {
	t.Parallel()
	var calls atomic.Int32
	stores := newFakeStores(t, func(w http.ResponseWriter, _ *http.Request) {
		switch calls.Add(1) % 3 {
		case 1:
			w.WriteHeader(http.StatusServiceUnavailable)
		case 2:
			w.Header().Set("Content-Length", "5")
			_, _ = io.WriteString(w, "wh")
		default:
			_, _ = io.WriteString(w, "whole")
		}
	})
	for _, bucket := range buckets {
		data, err := stores.ReadFile(t.Context(), bucket+"/f")
		require.NoError(t, err, bucket)
		assert.Equal(t, "whole", string(data))
	}
}

func TestAccessDeniedIsReportedAsUnavailable(t *testing.T) {
	t.Parallel()
	stores := newFakeStores(t, func(w http.ResponseWriter, r *http.Request) {
		_, _ = io.Copy(io.Discard, r.Body)
		w.WriteHeader(http.StatusForbidden)
		_, _ = fmt.Fprintf(w, "<Error><Code>AccessDenied</Code><Message>%s</Message></Error>", secret)
	})
	for _, bucket := range buckets {
		ctx, path := t.Context(), bucket+"/f"
		_, readErr := stores.ReadFile(ctx, path)
		_, openErr := stores.Open(ctx, path)
		failures := []error{readErr, openErr, stores.Remove(ctx, path), stores.WriteFile(ctx, path, nil), stores.WriteFile(ctx, path, make([]byte, 4*partBytes))}
		for _, err := range stores.List(ctx, path) {
			failures = append(failures, err)
		}
		require.Len(t, failures, 6)
		for i, err := range failures {
			require.True(t, fault.Is(err, fault.Unavailable), "%s, call %d: %v", bucket, i, err)
			assert.NotContains(t, err.Error(), secret)
		}
	}
}

func TestRangesAreCheckedAndTheTailIsFetchedOnce(t *testing.T) {
	t.Parallel()
	var gets atomic.Int32
	content := strings.Repeat("x", 2*tailBytes)
	stores := newFakeStores(t, func(w http.ResponseWriter, r *http.Request) {
		if r.Method == http.MethodGet && gets.Add(1) > 1 {
			r.Header.Del("Range")
		}
		http.ServeContent(w, r, "", time.Now(), strings.NewReader(content))
	})
	file, err := stores.Open(t.Context(), "s3://lake/f")
	require.NoError(t, err)
	for _, back := range []int64{8, 5000} {
		_, err = file.ReadAt(make([]byte, 8), file.Size()-back)
		require.NoError(t, err)
	}
	assert.EqualValues(t, 1, gets.Load())
	_, err = file.ReadAt(make([]byte, 8), 100)
	assert.ErrorContains(t, err, "requested 8 bytes")
}

func TestAListingFollowsEveryPage(t *testing.T) {
	t.Parallel()
	stores := newFakeStores(t, func(w http.ResponseWriter, r *http.Request) {
		query := r.URL.Query()
		name, next := "t/1", "more"
		if query.Get("continuation-token")+query.Get("pageToken")+query.Get("marker") == next {
			name, next = "t/2", ""
		}
		format := `{"items": [{"name": %q, "updated": "2026-01-01T00:00:00Z"}], "nextPageToken": %q}`
		if query.Has("list-type") {
			format = `<ListBucketResult><Contents><Key>t/marker/</Key></Contents><Contents><Key>%s</Key></Contents><NextContinuationToken>%s</NextContinuationToken></ListBucketResult>`
		} else if query.Has("comp") {
			format = `<EnumerationResults><Blobs><Blob><Name>t/folder</Name><Properties/><Metadata><hdi_isfolder>true</hdi_isfolder></Metadata></Blob>` +
				`<Blob><Name>%s</Name><Properties/></Blob></Blobs><NextMarker>%s</NextMarker></EnumerationResults>`
		}
		_, _ = fmt.Fprintf(w, format, name, next)
	})
	for _, bucket := range buckets {
		assert.Equal(t, []string{bucket + "/t/1", bucket + "/t/2"}, storagetest.Paths(t, stores, bucket+"/t"))
	}
}

func TestAStoreWithoutSTSNeverGetsTheServersKeys(t *testing.T) {
	t.Parallel()
	noSTS := func(w http.ResponseWriter, _ *http.Request) { w.WriteHeader(http.StatusNotImplemented) }
	scope := storage.Scope{Location: "s3://lake/t"}
	for _, requested := range []storage.Delegation{{}, {Credentials: true}, {Credentials: true, Signing: true}} {
		access, err := newFakeStores(t, noSTS).Access(t.Context(), scope, requested)
		require.NoError(t, err)
		assert.Nil(t, access.Credentials)
		assert.Equal(t, requested.Signing, access.Signing)
		assert.NotContains(t, fmt.Sprint(access), secret)
	}
	demanding := newFakeStores(t, noSTS, func(c *S3Config) { c.ClientAccess = AccessCredentials })
	_, err := demanding.Access(t.Context(), scope, storage.Delegation{})
	assert.True(t, fault.Is(err, fault.Unavailable), "%v", err)
	_, err = demanding.Access(t.Context(), storage.Scope{Location: "s3://lake/*"}, storage.Delegation{})
	assert.ErrorContains(t, err, "patterns in a policy")
}

const table = "/lake/wh/t"

var signCases = []struct {
	method, uri, header, body string
	needs                     string
}{
	{"GET", table + "/f?x-id=GetObject", "Range", "", "read"},
	{"HEAD", table + "/a%3Db/%25", "X-Amz-Checksum-Mode", "", "read"},
	{"GET", "/lake?list-type=2&prefix=wh%2Ft%2F", "", "", "read"},
	{"PUT", table + "/f?partNumber=1&uploadId=u", "", "", "write"},
	{"POST", table + "/f?uploads", "", "", "write"},
	{"DELETE", table + "/f", "", "", "write"},
	{"POST", "/lake?delete", "", "<Delete><Object><Key>wh/t/f</Key></Object></Delete>", "write and STS"},
	{"POST", "/lake?delete", "", "<Delete><Object><Key>wh/t/f</Key></Object><Object><Key>wh/u/f</Key></Object></Delete>", ""},
	{"POST", "/lake?delete", "", "<Delete><Object><Key>wh/u/f</Key><Key>wh/t/f</Key></Object></Delete>", ""},
	{"POST", "/lake?delete", "", "", ""},
	{"GET", table + "2/f", "", "", ""},
	{"GET", table + "/../u/f", "", "", ""},
	{"GET", table + "/%2e%2e%2Fu/f", "", "", ""},
	{"GET", "/other/wh/t/f", "", "", ""},
	{"GET", "/", "", "", ""},
	{"GET", "/lake?list-type=2", "", "", ""},
	{"GET", "/lake?list-type=2&prefix=wh/t", "", "", ""},
	{"GET", "/lake?prefix=wh/t/&prefix=wh/u/", "", "", ""},
	{"GET", "/lake?prefix=wh/t/&policy", "", "", ""},
	{"GET", "//lake/wh/t/f", "", "", ""},
	{"GET", ".localhost" + table + "/f", "", "", ""},
	{"PUT", table + "/f?acl", "", "", ""},
	{"PUT", table + "/f", "X-Amz-Acl", "", ""},
	{"PUT", table + "/f", "x-amz-copy-source", "", ""},
	{"DELETE", table + "/f?versionId=1", "", "", ""},
	{"DELETE", "/lake", "", "", ""},
	{"POST", table + "/f", "", "", ""},
}

func TestOnlyRequestsWithinTheScopeAreSigned(t *testing.T) {
	checkSignatures(t, false, newFakeStores(t, func(http.ResponseWriter, *http.Request) { t.Error("signing must call nothing") },
		func(c *S3Config) { c.ClientAccess = AccessSigning }))
	checkSignatures(t, true, newFakeStores(t, func(w http.ResponseWriter, _ *http.Request) {
		_, _ = fmt.Fprint(w, `<AssumeRoleResponse><AssumeRoleResult><Credentials><AccessKeyId>narrow</AccessKeyId><SecretAccessKey>s</SecretAccessKey>
			<SessionToken>t</SessionToken><Expiration>2200-01-01T00:00:00Z</Expiration></Credentials></AssumeRoleResult></AssumeRoleResponse>`)
	}))
}

func checkSignatures(t *testing.T, hasSTS bool, stores *Store) {
	for _, c := range signCases {
		request := storage.SignRequest{Method: c.method, URI: stores.config.S3.Endpoint + c.uri, Body: c.body, Headers: map[string][]string{c.header: {"x"}}}
		for _, write := range []bool{false, true} {
			signature, err := stores.Sign(t.Context(), []storage.Scope{{Location: "s3:/" + table, Write: write}}, request)
			if c.needs == "read" || write && (c.needs == "write" || c.needs == "write and STS" && hasSTS) {
				require.NoError(t, err, "%+v", c)
				assert.Contains(t, signature.Headers.Get("Authorization"), "Signature=")
				assert.Equal(t, hasSTS, strings.Contains(signature.Headers.Get("Authorization"), "narrow/"))
			} else {
				assert.True(t, fault.Is(err, fault.Forbidden), "%+v, write %v: %v", c, write, err)
			}
		}
	}
}

// Only the parser runs here, so nothing is sent to these hosts.
func TestBucketIsParsedFromAWSHosts(t *testing.T) {
	for uri, want := range map[string]string{
		"https://lake.s3.eu-west-1.amazonaws.com/t/f": "s3://lake/t/f",
		"https://a.b.s3.amazonaws.com/t/f":            "s3://a.b/t/f",
		"https://s3.us-gov-west-1.amazonaws.com/b/f":  "s3://b/f",
		"https://lake.s3.amazonaws.com.invalid/t/f":   "",
		"https://sts.amazonaws.com/lake/t/f":          "",
	} {
		call, err := parseS3Call(S3Config{}, storage.SignRequest{Method: "GET", URI: uri})
		if want == "" {
			assert.Error(t, err, uri)
		} else if assert.NoError(t, err, uri) {
			assert.Equal(t, []string{want}, call.paths)
		}
	}
}

func FuzzParseS3Call(f *testing.F) {
	const endpoint = "http://127.0.0.1:9000"
	for _, c := range signCases {
		f.Add(c.method, c.uri, c.body)
	}
	f.Fuzz(func(t *testing.T, method, uri, body string) {
		call, err := parseS3Call(S3Config{ClientEndpoint: endpoint}, storage.SignRequest{Method: method, URI: endpoint + uri, Body: body})
		if err != nil {
			return
		}
		require.NotEmpty(t, call.paths)
		require.True(t, call.writes || call.request.Method == "GET" || call.request.Method == "HEAD")
		for _, path := range call.paths {
			require.NotContains(t, strings.Split(path, "/"), "..")
		}
	})
}
