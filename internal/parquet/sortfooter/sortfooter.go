// Package sortfooter encodes a sorted data file's key range in the key-value metadata of its Parquet footer.
//
// The metadata holds the sort order's fingerprint, and the first and last row's sort key in base64.
// Keys are comparable only between files with the same fingerprint.
package sortfooter

import "encoding/base64"

const (
	orderProperty    = "restcatalog.sort.order"
	firstKeyProperty = "restcatalog.sort.first-key"
	lastKeyProperty  = "restcatalog.sort.last-key"
)

// Encode returns the footer's key-value pairs. An unsorted file has an empty fingerprint, and gets none.
func Encode(fingerprint string, firstKey, lastKey []byte) map[string]string {
	if fingerprint == "" {
		return nil
	}
	return map[string]string{
		orderProperty:    fingerprint,
		firstKeyProperty: base64.StdEncoding.EncodeToString(firstKey),
		lastKeyProperty:  base64.StdEncoding.EncodeToString(lastKey),
	}
}

// Decode reads the pairs that Encode returned through lookup. ok is false if one is missing or malformed.
func Decode(lookup func(key string) (string, bool)) (fingerprint string, firstKey, lastKey []byte, ok bool) {
	decodeKey := func(property string) []byte {
		text, _ := lookup(property)
		key, err := base64.StdEncoding.DecodeString(text)
		if err != nil {
			return nil
		}
		return key
	}
	fingerprint, _ = lookup(orderProperty)
	firstKey, lastKey = decodeKey(firstKeyProperty), decodeKey(lastKeyProperty)
	return fingerprint, firstKey, lastKey, fingerprint != "" && len(firstKey) > 0 && len(lastKey) > 0
}
