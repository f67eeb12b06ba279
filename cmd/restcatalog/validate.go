package main

import (
	"crypto/tls"
	"encoding/base64"
	"errors"
	"fmt"
	"net"
	"net/url"
	"os/exec"
	"regexp"
	"slices"
	"strings"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws/arn"
	"github.com/dustin/go-humanize"

	"github.com/restcatalog/restcatalog/internal/jobs"
	"github.com/restcatalog/restcatalog/internal/storage"
	"github.com/restcatalog/restcatalog/server"
)

// flagErrors collects one error for each invalid flag.
type flagErrors []error

// check records an error unless valid. The requirement completes "it must".
func (e *flagErrors) check(valid bool, flag string, value any, requirement string) {
	if !valid {
		*e = append(*e, fmt.Errorf("%s is %q, but it must %s", flag, formatFlagValue(value), requirement))
	}
}

// checkError records err, if any, as the reason why the flag's value is invalid.
func (e *flagErrors) checkError(err error, flag string, value any) {
	if err != nil {
		*e = append(*e, fmt.Errorf("%s is %q: %w", flag, formatFlagValue(value), err))
	}
}

// checkURL accepts an empty value.
func (e *flagErrors) checkURL(flag, value string) {
	parsed, err := url.Parse(value)
	isHTTP := err == nil && parsed.Host != "" && (parsed.Scheme == "http" || parsed.Scheme == "https")
	valid := isHTTP && parsed.User == nil && parsed.RawQuery == ""
	e.check(value == "" || valid, flag, redactURL(value), "be an http:// or https:// URL with no password or query")
}

var urlUserInfo = regexp.MustCompile(`^([a-z0-9]+://)?.*:.*@`)

// redactURL removes a password and a query, which may hold a token, even from a malformed URL.
func redactURL(value string) string {
	value = urlUserInfo.ReplaceAllString(value, "${1}xxxxx@")
	if address, _, hasQuery := strings.Cut(value, "?"); hasQuery {
		return address + "?xxxxx"
	}
	return value
}

func formatFlagValue(value any) string {
	if size, ok := value.(server.Bytes); ok {
		return humanize.IBytes(uint64(size))
	}
	return fmt.Sprint(value)
}

// validateFlags reports every invalid flag, before the server opens, creates or contacts anything.
// Kong has already refused values of the wrong type, and negative durations.
func (s *serveCommand) validateFlags() error {
	var errs flagErrors
	s.validateNetworkFlags(&errs)
	s.validateLimitFlags(&errs)
	s.validateAuthenticationFlags(&errs)
	s.validateLocationFlags(&errs)
	s.Objects.validateFlags(&errs)
	if s.Catalog.HTTP.WorkerOnly && s.Catalog.NoMaintenance {
		errs = append(errs, errors.New("--worker-only with --no-maintenance would do nothing"))
	}
	return errors.Join(append(errs, s.Catalog.RequirePostgresURL())...)
}

func (s *serveCommand) validateNetworkFlags(errs *flagErrors) {
	_, err := net.ResolveTCPAddr("tcp", s.Listen)
	errs.checkError(err, "--listen", s.Listen)
	if s.Profile != "" {
		address, err := net.ResolveTCPAddr("tcp", s.Profile)
		errs.check(err == nil && address.IP.IsLoopback(), "--profile", s.Profile, "be a loopback address with a port")
	}
	if s.TLSCert != "" || s.TLSKey != "" {
		_, err := tls.LoadX509KeyPair(s.TLSCert, s.TLSKey)
		errs.checkError(err, fmt.Sprintf("--tls-cert is %q and --tls-key", s.TLSCert), s.TLSKey)
	}
}

func (s *serveCommand) validateLimitFlags(errs *flagErrors) {
	// A size of 8 EiB or more is negative here.
	const positiveSize = "be above 0 and below 8 EiB"
	options := s.Catalog
	errs.check(options.MemoryLimit >= server.MinMemoryLimit, "--memory-limit", options.MemoryLimit,
		"be at least "+humanize.IBytes(server.MinMemoryLimit)+" and below 8 EiB")
	errs.check(options.MaxUpload > 0, "--max-upload", options.MaxUpload, positiveSize)
	errs.check(options.FlushSize > 0, "--flush-size", options.FlushSize, positiveSize)
	errs.check(options.MaxBacklog > 0, "--max-backlog", options.MaxBacklog, positiveSize)
	errs.check(options.Workers >= 0 && options.Workers <= jobs.MaxWorkers, "--workers", options.Workers,
		fmt.Sprintf("be from 1 to %d", jobs.MaxWorkers))
	errs.check(options.MaintenanceInterval >= server.MinMaintenanceInterval, "--maintenance-interval", options.MaintenanceInterval,
		"be at least "+server.MinMaintenanceInterval.String())
	errs.check(s.Catalog.HTTP.MaxHeavyRequests > 0, "--max-heavy-requests", s.Catalog.HTTP.MaxHeavyRequests, "be at least 1")
	errs.check(options.SparkCatalog != "", "--spark-catalog", options.SparkCatalog, "name a catalog")
}

func (s *serveCommand) validateAuthenticationFlags(errs *flagErrors) {
	options := s.Catalog.Accounts
	errs.check(options.TokenLifetime >= time.Second, "--token-lifetime", options.TokenLifetime, "be at least 1s")
	errs.checkURL("--oidc-issuer", options.OIDCIssuer)
	if options.OIDCIssuer == "" {
		errs.check(options.OIDCAudience == "", "--oidc-audience", options.OIDCAudience, "come with --oidc-issuer")
		return
	}
	errs.check(options.OIDCAudience != "", "--oidc-issuer", redactURL(options.OIDCIssuer),
		"come with --oidc-audience, or a token made for any other service would pass")
	errs.check(options.OIDCUserClaim != "", "--oidc-user-claim", options.OIDCUserClaim, "name a claim")
}

func (s *serveCommand) validateLocationFlags(errs *flagErrors) {
	errs.check(s.Catalog.DataDir != "", "--data-dir", s.Catalog.DataDir, "name a directory")
	var locations []string
	checkLocation := func(flag, value string) {
		location, err := storage.NormalizeSetting(value)
		errs.checkError(err, flag, value)
		locations = append(locations, location)
	}
	if s.Catalog.Warehouse != "" {
		checkLocation("--warehouse", s.Catalog.Warehouse)
	}
	for _, prefix := range s.Catalog.AllowLocation {
		checkLocation("--allow-location", prefix)
	}
	usesAzure := slices.ContainsFunc(locations, func(location string) bool { return strings.HasPrefix(location, "abfss://") })
	if _, err := base64.StdEncoding.DecodeString(s.Objects.AzureAccountKey); usesAzure && err != nil {
		*errs = append(*errs, errors.New("--azure-account-key is not base64"))
	}
}

var regionName = regexp.MustCompile(`^[A-Za-z0-9._-]*$`)

func (f objectStoreFlags) validateFlags(errs *flagErrors) {
	errs.checkURL("--s3-endpoint", f.S3Endpoint)
	errs.checkURL("--s3-client-endpoint", f.S3ClientEndpoint)
	errs.checkURL("--s3-sts-endpoint", f.S3STSEndpoint)
	errs.checkURL("--gcs-endpoint", f.GCSEndpoint)
	errs.checkURL("--azure-endpoint", f.AzureEndpoint)
	errs.check(regionName.MatchString(f.S3Region), "--s3-region", f.S3Region, "be a name such as eu-west-1")
	errs.check(f.S3RoleARN == "" || arn.IsARN(f.S3RoleARN), "--s3-role-arn", f.S3RoleARN, "be an ARN such as arn:aws:iam::123456789012:role/name")
	errs.check((f.S3AccessKeyID == "") == (f.S3SecretAccessKey == ""), "--s3-access-key-id", f.S3AccessKeyID,
		"be given together with --s3-secret-access-key")
	errs.check(f.S3CredentialLifetime >= 15*time.Minute && f.S3CredentialLifetime <= 12*time.Hour,
		"--s3-credential-lifetime", f.S3CredentialLifetime, "be from 15m to 12h")
}

// findSparkCommand reports a --spark-sql that cannot be run. The server starts anyway,
// since the program may be on a volume that is mounted later, and only some compactions need it.
func (s *serveCommand) findSparkCommand() error {
	command := strings.Fields(s.Catalog.SparkSQL)
	if len(command) == 0 {
		return nil
	}
	_, err := exec.LookPath(command[0])
	return err
}
