// Package jsontree reads and edits JSON objects without losing unknown keys or
// the digits of large numbers. Unlike encoding/json it matches keys exactly,
// as Iceberg's clients do.
package jsontree

import (
	"bytes"
	"encoding/json"
	"fmt"
	"strconv"
)

// Object is a decoded JSON object, whose numbers are json.Number.
type Object = map[string]any

// Decode reads one JSON value.
func Decode[T any](data []byte) (T, error) {
	decoder := json.NewDecoder(bytes.NewReader(data))
	decoder.UseNumber()
	var value T
	err := decoder.Decode(&value)
	return value, err
}

// Encode writes a value that is known to have a JSON form.
func Encode(value any) []byte {
	var out bytes.Buffer
	encoder := json.NewEncoder(&out)
	encoder.SetEscapeHTML(false)
	if err := encoder.Encode(value); err != nil {
		panic(fmt.Sprintf("jsontree: %T has no JSON form: %v", value, err))
	}
	return bytes.TrimSuffix(out.Bytes(), []byte("\n"))
}

// Number converts an integer to its representation in a tree.
func Number[T int | int64](n T) json.Number { return json.Number(strconv.FormatInt(int64(n), 10)) }

// Reader reads required members from objects. Err records the first member that was missing or had the wrong type.
type Reader struct{ Err error }

// Fail records an error, unless there is one already.
func (r *Reader) Fail(format string, args ...any) {
	if r.Err == nil {
		r.Err = fmt.Errorf(format, args...)
	}
}

func getMember[T any](r *Reader, object Object, key, kind string) T {
	value, ok := object[key].(T)
	if !ok {
		r.Fail("%q must be %s", key, kind)
	}
	return value
}

// String returns a string member.
func (r *Reader) String(object Object, key string) string {
	return getMember[string](r, object, key, "a string")
}

// Bool returns a boolean member.
func (r *Reader) Bool(object Object, key string) bool {
	return getMember[bool](r, object, key, "true or false")
}

// Int returns a 32-bit integer member.
func (r *Reader) Int(object Object, key string) int { return int(r.parseInteger(object[key], key, 32)) }

// Long returns a 64-bit integer member.
func (r *Reader) Long(object Object, key string) int64 { return r.parseInteger(object[key], key, 64) }

func (r *Reader) parseInteger(value any, key string, bits int) int64 {
	number, _ := value.(json.Number)
	n, err := strconv.ParseInt(string(number), 10, bits)
	if err != nil {
		r.Fail("%q must be a %d-bit integer", key, bits)
	}
	return n
}

// Ints returns a member that is a list of 32-bit integers.
func (r *Reader) Ints(object Object, key string) []int {
	ints := []int{}
	for _, item := range getMember[[]any](r, object, key, "a list") {
		ints = append(ints, int(r.parseInteger(item, key, 32)))
	}
	return ints
}

// Strings returns a member that is a list of strings.
func (r *Reader) Strings(object Object, key string) []string {
	return getList[string](r, object, key, "strings")
}

// Objects returns a member that is a list of objects.
func (r *Reader) Objects(object Object, key string) []Object {
	return getList[Object](r, object, key, "objects")
}

func getList[T any](r *Reader, object Object, key, kind string) []T {
	var values []T
	for _, item := range getMember[[]any](r, object, key, "a list") {
		value, ok := item.(T)
		if !ok {
			r.Fail("%q must be a list of %s", key, kind)
			return nil
		}
		values = append(values, value)
	}
	return values
}

// StringMap returns an optional member that maps strings to strings. It is never nil.
func (r *Reader) StringMap(object Object, key string) map[string]string {
	values := map[string]string{}
	if object[key] != nil {
		entries := getMember[Object](r, object, key, "an object")
		for name := range entries {
			values[name] = r.String(entries, name)
		}
	}
	return values
}
