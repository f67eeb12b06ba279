// Package runtimefilter identifies the rows and files that cannot match in a join.
//
// A [Filter] is a Parquet split-block bloom filter over the build side's keys:
// it drops probe rows before they are shuffled. A [KeySet] holds the same keys
// exactly, and an [Index] holds those of one data file: together they drop
// whole files, which a bloom filter cannot.
//
// All three allow false positives but no false negatives: they may pass a key with
// no match, and never drop one with a match. A filter that is missing, corrupt, of an unknown
// version or of a type that does not compare with the probe's passes every row,
// and reports the reason. Null keys never join.
//
// # Canonical keys
//
// Values that are equal in SQL are one key, whatever their width, scale or Arrow
// encoding. A key is hashed with XXH64, seed 0, over these bytes:
//
//   - A whole number that fits 64 bits, be it an integer or a decimal: 8 bytes, little-endian.
//     Any other: its plain decimal text with no trailing zeros, such as "-1.5".
//   - A date, time or timestamp: that number of microseconds. A boolean: 0 or 1.
//   - A float or double: the bits of the double, with all but the sign inverted if it is
//     negative, as a whole number. -0.0 is 0.0, and every NaN is 2^63-1.
//   - A string, binary, fixed or UUID: its bytes.
//
// Engines round when they compare exact numbers with floats, and use a session's
// zone when they compare zoned with unzoned timestamps, so those do not compare here.
//
// The package performs no I/O. Concurrent reads are safe; concurrent writes are not.
package runtimefilter
