package storage

import (
	"path"
	"regexp"
	"strings"
	"unicode/utf8"

	"github.com/restcatalog/restcatalog/internal/fault"
)

// MaxPathBytes is the longest path accepted.
const MaxPathBytes = 4096

const localPrefix = "file://"

// canonicalSchemes maps each known scheme to its canonical form.
var canonicalSchemes = map[string]string{
	"s3": "s3", "s3a": "s3", "s3n": "s3",
	"gs": "gs", "gcs": "gs",
	"abfss": "abfss", "abfs": "abfss", "wasbs": "abfss", "wasb": "abfss",
}

var azureSeparator = regexp.MustCompile(`\.*(?:[/\\]|$)`)

// URI is the address of an object.
type URI struct {
	// Scheme is "s3", "gs" or "abfss".
	Scheme string
	// Bucket is a bucket's name, or Azure's container@host.
	Bucket string
	// Key is as it was written, doubled slashes included.
	Key string
}

// ParseURI splits an object's path. Like Iceberg, it decodes no percent signs.
func ParseURI(text string) (URI, error) {
	scheme, rest, _ := strings.Cut(text, "://")
	uri := URI{Scheme: canonicalSchemes[strings.ToLower(scheme)]}
	if uri.Scheme == "" {
		return uri, fault.New(fault.Invalid, "%q is neither an absolute path nor a file://, s3://, gs:// or abfss:// URI", text)
	}
	uri.Bucket, uri.Key, _ = strings.Cut(rest, "/")
	if uri.Scheme == "abfss" {
		if account, domain, _ := strings.Cut(uri.Bucket, "."); strings.HasPrefix(domain, "blob.") {
			uri.Bucket = account + ".dfs." + domain[len("blob."):]
		}
	} else if strings.Contains(uri.Bucket, "@") {
		return uri, fault.New(fault.Invalid, "a %s:// path cannot hold credentials", scheme)
	}
	if uri.Bucket == "" {
		return uri, fault.New(fault.Invalid, "%q names no bucket", text)
	}
	// Some stores and proxies resolve these segments and others do not.
	for segment := range strings.FieldsFuncSeq(rest, func(r rune) bool { return r == '/' || r == '\\' }) {
		if segment == "." || segment == ".." {
			return uri, fault.New(fault.Forbidden, "%q holds a %q segment", text, segment)
		}
	}
	return uri, nil
}

// Normalize returns the canonical form of a path, in which paths are compared:
// file:///a/b for /a/b or file:/a/./b, s3:// for s3a://, and no doubled or
// trailing slash. To open or remove an object, pass its path as it was recorded.
func Normalize(text string) (string, error) {
	if len(text) > MaxPathBytes {
		return "", fault.New(fault.Invalid, "a path is longer than the limit of %d bytes", MaxPathBytes)
	}
	if strings.IndexByte(text, 0) >= 0 || !utf8.ValidString(text) {
		return "", fault.New(fault.Invalid, "the path %q must be UTF-8 with no 0x00 byte", text)
	}
	if local, ok := LocalPath(text); ok {
		if len(text) == len(localPrefix)+len(local) && strings.HasPrefix(text, localPrefix) {
			return text, nil
		}
		return localPrefix + local, nil
	}
	uri, err := ParseURI(text)
	if err != nil {
		return "", err
	}
	if uri.Scheme == "abfss" { // which may read a backslash as a slash, and drop the dots that end a segment
		uri.Key = azureSeparator.ReplaceAllString(uri.Key, "/")
	}
	return uri.Scheme + "://" + path.Join(uri.Bucket, uri.Key), nil
}

// LocalPath returns the clean, absolute file name of a path, if it is local.
func LocalPath(text string) (string, bool) {
	if rest, ok := strings.CutPrefix(text, "file://localhost/"); ok {
		text = "/" + rest
	} else if rest, ok := strings.CutPrefix(text, localPrefix); ok {
		text = rest
	} else {
		text = strings.TrimPrefix(text, "file:")
	}
	if !strings.HasPrefix(text, "/") {
		return "", false
	}
	return path.Clean(text), true
}

// IsLocal reports whether a path is on the local disk.
func IsLocal(text string) bool {
	_, ok := LocalPath(text)
	return ok
}

// Join appends segments to a location.
func Join(location string, segments ...string) string {
	return strings.TrimSuffix(location, "/") + "/" + strings.Join(segments, "/")
}

// Within reports whether a normalized path is the normalized directory or lies below it.
func Within(directory, path string) bool {
	rest, ok := strings.CutPrefix(path, directory)
	return ok && (rest == "" || rest[0] == '/' || strings.HasSuffix(directory, "/"))
}

// Ancestors returns the directories above a normalized path, nearest first.
func Ancestors(path string) []string {
	var ancestors []string
	top := strings.Index(path, "://") + len("://")
	for end := strings.LastIndexByte(path, '/'); end > top; end = strings.LastIndexByte(path[:end], '/') {
		ancestors = append(ancestors, path[:end])
	}
	return ancestors
}
