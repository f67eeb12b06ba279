package decode

import (
	"fmt"
	"strings"
	"testing"
)

const nestedSchema = `[{"id":1,"name":"s","required":false,"type":{"type":"struct","fields":[
		{"id":3,"name":"a","type":"int","required":true},{"id":4,"name":"b","type":"date","required":false,"write-default":"2024-01-01"}]}},
	{"id":2,"name":"m","required":false,"type":{"type":"map","key-id":5,"key":"int","value-id":6,"value":"string","value-required":false}}]`

func buildJSONCases() []decodeCase {
	const two = "<a:long b:string> (1|x) (2|∅)"
	var wide strings.Builder
	for i := range MaxColumns + 1 {
		fmt.Fprintf(&wide, `"k%d":1,`, i)
	}
	freeForm := `{"p":{` + wide.String() + `"z":1}}`
	examples := []decodeCase{
		{"lines", "", "", "{\"a\":1,\"b\":\"x\"}\r\n\n{\"a\":2}\n", two},
		{"array", "", "", "\ufeff [ {\"a\":1,\"b\":\"x\"},\n {\"b\":null,\"A\":2} ]\n", two},
		{"indented", "", "", "{\n \"a\": 1,\n \"b\": \"x\"\n}\n{\n \"a\": 2\n}", two},
		{"exact integers", "", "", `{"a":9007199254740993,"b":18446744073709551616}`,
			"<a:long b:decimal(38,0)> (9007199254740993|18446744073709551616)"},
		{"strings stay strings", "", "", `{"a":"1","b":"true","c":"NA"}`, "<a:string b:string c:string> (1|true|NA)"},
		{"times", "", "", `{"a":"2024-01-02","b":"2024-01-02T03:04:05Z"}`,
			"<a:date b:timestamptz> (2024-01-02|2024-01-02T03:04:05+00:00)"},
		{"special numbers", "", "", `{"a":1} {"a":"NaN"} {"a":""} {"a":1.234}`, "<a:double> (1.0) (NaN) (∅) (1.234)"},
		{"Python's numbers", "", "", `{"a":NaN} {"a":-Infinity} {"a":-1e+2}`, "<a:double> (NaN) (-Infinity) (-100.0)"},
		{"escapes", "", "", `{"\u0061":"\ud83d\ude00\ufffd\\"}`, "<a:string> (😀\ufffd\\)"},
		{"unpaired surrogate", "", "", `{"a":"\ud83d"}`, "error: surrogate"},
		{"mixed kinds", "", "", `{"a":1} {"a":"x"} {"a":{"b":[2]}}`, `<a:string> (1) (x) ({"b":[2]})`},
		{"nested", "", "", `{"s":{"a":[1,null]},"e":[],"o":{}} {"s":{"b":true}} {"s":null}`,
			"<s:<a:<element:long> b:boolean> e:<element:string> o:string> (((1|∅)|∅)|()|{}) ((∅|true)|∅|∅) (∅|∅|∅)"},
		{"nested defaults", nestedSchema, "", `{"s":{"a":1}} {"s":{"a":2,"b":null}} {}`,
			"((1|2024-01-01)|∅) ((2|∅)|∅) (∅|∅)"},
		{"defaults", withDefaults, "", `{"id":1} {"id":"2","kind":"k"}`, "(1|plain|∅) (2|k|∅)"},
		{"maps", nestedSchema, "",
			`{"m":{"1":"x"}} {"m":{"keys":[2],"values":[null]}} {"m":[[3,"y"],{"key":4,"value":"z"}]}`,
			"(∅|((1|x))) (∅|((2|∅))) (∅|((3|y)|(4|z)))"},
		{"uneven map", nestedSchema, "", `{"m":{"keys":[1,2],"values":["x"]}}`, `error: column "m"…a map must be`},
		{"duplicate map key", nestedSchema, "", `{"m":{"1":"x","2":"y","01":"z"}}`,
			`error: line 1, column "m": duplicate map key "1"`},
		{"duplicate key among many", nestedSchema, "",
			`{"m":{"keys":[1,2,3,4,5,6,7,8,9,10,11,12,3],"values":[` + strings.Repeat(`"x",`, 12) + `"x"]}}`,
			`error: duplicate map key "3"`},
		{"duplicate string key", strings.Replace(nestedSchema, `"key":"int"`, `"key":"string"`, 1), "",
			`{"m":[["a","x"],["a","y"]]}`, `error: duplicate map key "a"`},
		{"duplicate decimal key", strings.Replace(nestedSchema, `"key":"int"`, `"key":"decimal(9,2)"`, 1), "",
			`{"m":{"-1.5":"x","-1.50":"y"}}`, `error: duplicate map key "-1.50"`},
		{"one key in two maps", nestedSchema, "", `{"m":{"1":"x"}} {"m":null} {"m":{"1":"y"}}`,
			"(∅|((1|x))) (∅|∅) (∅|((1|y)))"},
		{"null key", nestedSchema, "", `{"m":[[null,"x"]]}`, `error: "m.key"…required`},
		{"evolve inside a struct", nestedSchema, "evolve", `{"s":{"a":1,"c":2},"m":{"1":"x"}}`,
			"<s:<a:int b:date c:long> m:<key:int value:string>> ((1|2024-01-01|2)|((1|x)))"},
		{"unknown inside a struct", nestedSchema, "", `{"s":{"a":1,"c":2}}`, `error: "s.c"…evolve=true`},
		{"required inside a struct", nestedSchema, "", "{}\n{\"s\":{}}", `error: line 2, column "s.a"…required`},
		{"wrong kind", nestedSchema, "", `{"s":[1]}`, `error: column "s": "[1]" is not a JSON object`},
		{"wrong value", "a:int", "", "[\n{\"a\":1},\n\n{\"a\":true}]", `error: line 4, column "a": "true"`},
		{"duplicate key", "a:int", "", `{"a":1,"a":2}`, "error: twice"},
		{"truncated line", "", "", "{\"a\":1}\n{\"a\":", "error: line 2…unexpected end of JSON"},
		{"truncated array", "a:int", "", `[{"a":1},{"a":2}`, "error: unexpected end of JSON"},
		{"bad syntax", "a:int", "", "{\"a\":1}\n{a:1}\n", "error: line 2…not valid JSON"},
		{"text after the lines", "a:int", "", "{\"a\":1}\nend\n", "error: line 2…not valid JSON"},
		{"two arrays", "a:int", "", `[{"a":1}] [{"a":2}]`, "error: follows the end"},
		{"not an object", "", "", "[1]", "error: not a JSON object"},
		{"no rows", "a:int", "", "[]", "<a:int>"},
		{"no rows to infer from", "", "", "[]", "error: no rows"},
		{"deep", "", "", strings.Repeat(`{"a":`, 40) + "1" + strings.Repeat("}", 40), "error: 32 levels"},
		{"very deep", "a:string", "", `{"a":` + strings.Repeat("[", 20_000), "error: line 1"},
		{"wide", "", "", freeForm, "error: 4096…types="},
		{"wide, as text", "", "types=p:string", freeForm, "(" + freeForm[5:len(freeForm)-1] + ")"},
	}
	for i := range examples {
		examples[i].query += "&format=json"
	}
	return examples
}

func TestJSON(t *testing.T) { runCases(t, buildJSONCases()) }

func FuzzJSON(f *testing.F) {
	for _, e := range buildJSONCases() {
		if len(e.body) < 1000 {
			f.Add(e.body)
		}
	}
	fuzzFormat(f, "json", parseSchema(nestedSchema))
}
