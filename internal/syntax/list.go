package syntax

import (
	"regexp"
	"slices"
	"strings"
	"unicode"
)

// SplitList splits a comma-separated list and trims the white space around each item. Empty items are kept.
//
// An item that is entirely in double quotes is returned without them, and may contain commas and outer spaces.
// In any other item, quotes are ordinary characters. The comma in a type such as decimal(9,2) is not a separator.
func SplitList(list string) []string {
	var items []string
	for more := true; more; {
		var item string
		item, list, more = cutItem(strings.TrimLeftFunc(list, unicode.IsSpace))
		items = append(items, item)
	}
	return items
}

// SplitNames is SplitList without the empty items. The result is never nil.
func SplitNames(list string) []string {
	return slices.DeleteFunc(SplitList(list), func(name string) bool { return name == "" })
}

// JoinNames is the inverse of SplitNames. It quotes only the names that require it.
func JoinNames(names []string) string {
	items := slices.Clone(names)
	for i, name := range names {
		if strings.ContainsAny(name, `,"`) || name != strings.TrimSpace(name) || precisionSuffix.MatchString(name) {
			items[i] = Quote(name, `"`)
		}
	}
	return strings.Join(items, ",")
}

// The text before and after the comma in a type's parameters.
var (
	precisionSuffix = regexp.MustCompile(`\(\s*\d+\s*$`)
	scalePrefix     = regexp.MustCompile(`^\s*\d+\s*\)`)
)

// cutItem returns the first item of list, the text after its comma, and whether there is such a comma.
func cutItem(list string) (item, rest string, more bool) {
	if strings.HasPrefix(list, `"`) {
		token, length, err := scanQuoted(list, QuotedName)
		trailing, rest, more := strings.Cut(list[length:], ",")
		if err == nil && strings.TrimSpace(trailing) == "" {
			return token.Text, rest, more
		}
	}
	item, rest, more = strings.Cut(list, ",")
	if precisionSuffix.MatchString(item) {
		if scale, afterScale, hasComma := strings.Cut(rest, ","); scalePrefix.MatchString(scale) {
			item, rest, more = item+","+scale, afterScale, hasComma
		}
	}
	return strings.TrimSpace(item), rest, more
}
