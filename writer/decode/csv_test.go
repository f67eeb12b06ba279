package decode

import (
	"strings"
	"testing"

	"github.com/restcatalog/restcatalog/writer/decode/csv"
)

var exportedCSVVariants = map[string]string{
	"clean":                "id,name,amount,day\n1,Ann,1234.5,2024-01-31\n2,\"Lee, Bo\",,2024-02-01\n",
	"CRLF":                 "id,name,amount,day\r\n1,Ann,1234.5,2024-01-31\r\n2,\"Lee, Bo\",,2024-02-01\r\n",
	"CR":                   "id,name,amount,day\r1,Ann,1234.5,2024-01-31\r2,\"Lee, Bo\",,2024-02-01",
	"tabs":                 "id\tname\tamount\tday\n1\tAnn\t1234.5\t2024-01-31\n2\tLee, Bo\t\t2024-02-01\n",
	"pipes":                "id|name|amount|day\n1|Ann|1234.5|2024-01-31\n2|Lee, Bo||2024-02-01\n",
	"German":               "id;name;amount;day\n1;Ann;1.234,5;31.01.2024\n2;Lee, Bo;;01.02.2024\n",
	"French":               "sep=;\nid;name;amount;day\n1;Ann;1\u202f234,5;31/01/2024\n2;Lee, Bo;;01/02/2024\n",
	"American":             "id,name,amount,day\n1,Ann,\"1,234.50\",1/31/2024\n2,\"Lee, Bo\",N/A,2/1/2024\n",
	"month names":          "id,name,amount,day\n1,Ann,1.2345E+03,31-Jan-2024\n2,\"Lee, Bo\",NULL,\"February 1, 2024\"\n",
	"year first":           "id,name,amount,day\n1,Ann,1234.5,2024/01/31\n2,\"Lee, Bo\",NA,2024/2/1\n",
	"all quoted":           "\"id\",\"name\",\"amount\",\"day\"\n\"1\",\"Ann\",\"1234.5\",\"2024-01-31\"\n\"2\",\"Lee, Bo\",\"\",\"2024-02-01\"\n",
	"spaces after commas":  "id, name, amount, day\n1, Ann, 1234.5, 2024-01-31\n2, \"Lee, Bo\", , 2024-02-01\n",
	"spaces in the header": " id , name,amount ,day \n1,Ann, 1234.5 ,2024-01-31\n2,\"Lee, Bo\",,2024-02-01\n",
	"empty rows":           "\nid,name,amount,day\n\n1,Ann,1234.5,2024-01-31\n,,,\n  \n2,\"Lee, Bo\",,2024-02-01\n\n\n",
	"empty last column":    "id,name,amount,day,\n1,Ann,1234.5,2024-01-31,\n2,\"Lee, Bo\",,2024-02-01\n",
	"trailing commas":      "id,name,amount,day\n1,Ann,1234.5,2024-01-31,\n2,\"Lee, Bo\",,2024-02-01,\n",
	"title":                "Sales, by day\nid,name,amount,day\n1,Ann,1234.5,2024-01-31\n2,\"Lee, Bo\",,2024-02-01\n",
	"padded title":         "Sales,,,\nMade,2024-03-01,,\n,,,\nid,name,amount,day\n1,Ann,1234.5,2024-01-31\n2,\"Lee, Bo\",,2024-02-01\n",
	"files joined":         "id,name,amount,day\n1,Ann,1234.5,2024-01-31\nid,name,amount,day\n2,\"Lee, Bo\",,2024-02-01\n",
}

func TestCSVExportVariants(t *testing.T) {
	const table = "id:long name:string amount:double day:date"
	const expected = "<" + table + "> (1|Ann|1234.5|2024-01-31) (2|Lee, Bo|∅|2024-02-01)"
	for name, body := range exportedCSVVariants {
		runCases(t, []decodeCase{
			{name + " creates", "", "", body, expected}, {name + " appends", table, "", body, expected},
		})
	}
}

func TestCSVInference(t *testing.T) {
	column := func(query, cells, expected string) decodeCase {
		return decodeCase{cells, "", query, "k|v\nx|" + strings.ReplaceAll(cells, "~", "\nx|") + "\n", expected}
	}
	typed := func(query, cells, typ, values string) decodeCase {
		return column(query, cells, "<k:string v:"+typ+"> (x|"+strings.ReplaceAll(values, "~", ") (x|")+")")
	}
	text := func(cells string) decodeCase { return typed("", cells, "string", cells) }
	runCases(t, []decodeCase{
		typed("", "1~NA~~NULL~-9223372036854775808", "long", "1~∅~∅~∅~-9223372036854775808"),
		typed("", "9223372036854775808~1", "decimal(38,0)", "9223372036854775808~1"),
		typed("", "9007199254740993~0.5", "decimal(38,1)", "9007199254740993.0~0.5"),
		typed("", "1~2.5~NaN~1e3~0", "double", "1.0~2.5~NaN~1000.0~0.0"),
		typed("", "1,234~1,234,567", "long", "1234~1234567"),
		typed("", "(1,234.50)~2.5-~\u22123", "double", "-1234.5~-2.5~-3.0"),
		typed("", "1\u00a0200~3", "long", "1200~3"),
		typed("", "1 234,567", "double", "1234.567"),
		typed("", "1'234.567", "double", "1234.567"),
		column("decimal=point", "1 234,567", "<k:string v:string> (x|1 234,567)"),
		typed("", "1.234~2.500", "double", "1.234~2.5"),
		typed("", "1,234~0,5", "double", "1.234~0.5"),
		typed("decimal=point", "1,234", "long", "1234"),
		typed("decimal=comma", "1,234~1.000", "double", "1.234~1000.0"),
		typed("", "TRUE~false~", "boolean", "true~false~∅"),
		typed("", "9:05 PM~10:00:01.5", "time", "21:05:00~10:00:01.500000"),
		typed("", "2024-01-02~2024-01-02 03:04", "timestamp", "2024-01-02T00:00:00~2024-01-02T03:04:00"),
		typed("", "2024-01-02T03:00:00+05:30~Tue, 02 Jan 2024 12:00:00 GMT", "timestamptz",
			"2024-01-01T21:30:00+00:00~2024-01-02T12:00:00+00:00"),
		typed("", "1/13/2024 12:30 AM", "timestamp", "2024-01-13T00:30:00"),
		typed("", "2024-01-02T03:04:05.000000006", "timestamp_ns", "2024-01-02T03:04:05.000000006"),
		typed("date-order=dmy", "01/02/2024~01/02/68", "date", "2024-02-01~2068-02-01"),
		typed("date-order=mdy", "01/02/2024~01/02/69", "date", "2024-01-02~1969-01-02"),
		typed("types=v:string", "1,234", "string", "1,234"),
		typed("types=v:timestamptz&epoch=ms", "-1~1.5", "timestamptz",
			"1969-12-31T23:59:59.999000+00:00~1970-01-01T00:00:00.001500+00:00"),
		typed("", "NA~~\"\"", "string", "NA~∅~"),
		typed("null=NA", "NA~~\"NA\"", "string", "∅~~NA"),
		typed("null=-1", "-1~2", "long", "∅~2"),
		text("007~12"), text("(2)~3-"), text("1~x"), text("+15551234567"), text("555 123 456"), text("192.168.100.200"),
		text("1.2.10"),
		text("1" + strings.Repeat("0", 38)), text("12E345"), text("nan~Inf"), text("2024-02-30"), text("$5~12%"),
		text(`5" nail`),
		column("", "01/02/2024", `error: line 2, column "v": "01/02/2024"…date-order=dmy`),
		column("", "13/01/2024~01/13/2024", "error: date-order="),
		column("", "05-Jan-24", "error: two digits…date-order="),
		column("", "1,234", `error: "1,234"…decimal=point`),
		column("", "1.5~2,5", "error: line 3…decimal="),
		column("", "2024-01-02T03:00Z~2024-01-02T03:00", "error: with and without an offset…types=v:timestamptz"),
		{"thousands or fraction", "", "", "a;b\nx;1.234\n", "error: decimal="},
		{"another column settles it", "", "", "a;b\n0,5;1.234\n", "<a:double b:long> (0.5|1234)"},
		{"columns differ", "", "", "a;b\n0,5;52.520\n1;0.25\n", "(0.5|52.52) (1.0|0.25)"},
		{"lists or fractions", "", "", "a,b\nx,\"1,2\"\n", "error: decimal="},
		{"another column gives the date order", "", "", "a,b\n13/01/2024,01/02/2024\n", "(2024-01-13|2024-02-01)"},
	})
}

const withDefaults = `[{"id":1,"name":"id","type":"int","required":true},
	{"id":2,"name":"kind","type":"string","required":true,"write-default":"plain"},
	{"id":3,"name":"tags","type":{"type":"list","element-id":4,"element":"int","element-required":true},"required":false}]`

func TestCSVColumns(t *testing.T) {
	runCases(t, []decodeCase{
		{"loose names", "user_id:int b:string", "", "B,User ID\nx,1\n", "(1|x)"},
		{"exact names first", "a:int A:int", "", "A,a\n1,2\n", "(2|1)"},
		{"defaults", withDefaults, "", "id,tags\n1,\"[2,3]\"\n2,\n", "(1|plain|(2|3)) (2|plain|∅)"},
		{"unknown", "a:int", "", "a,b\n1,2\n", `error: no column "b"…evolve=true`},
		{"evolve", "a:int", "evolve", "b,A\n2.5,1\n", "<a:int b:double> (1|2.5)"},
		{"missing", "a:int! b:int", "", "b\n1\n", `error: "a"…required`},
		{"null in a required column", "a:int! b:int", "", "a,b\n1,1\nNA,2\n", `error: line 3, column "a"…required`},
		{"twice", "", "", "a,A\n1,2\n", "error: twice"},
		{"unnamed", "", "", ",a\n0,x\n", "<column1:long a:string> (0|x)"},
		{"unnamed value", "a:string", "", ",a\n0,x\n", `error: line 2…"0"…no name`},
		{"whole numbers", "a:int", "", "a\n3.0\n1e3\n", "(3) (1000)"},
		{"fraction", "a:int", "", "a\n3.5\n", `error: line 2, column "a": "3.5" is not a valid int`},
		{"overflow", "a:int", "", "a\n2147483648\n", "error: out of range"},
		{"rounding", "a:decimal(4,1)", "", "a\n1.25\n", "error: fractional digits"},
		{"bytes", "a:binary b:fixed[1] c:uuid", "", "a,b,c\n\\x00ff,7F,\n", "(00ff|7f|∅)"},
		{"yes and no", "a:boolean", "", "a\nyes\n0\n", "(true) (false)"},
		{"compact date", "a:date", "", "a\n20240131\n2024-01-31 00:00:00\n", "(2024-01-31) (2024-01-31)"},
		{"time in a date", "a:date", "", "a\n2024-01-31 10:00\n", "error: time of day"},
		{"count", "a:timestamp", "", "a\n1700000000\n", "error: epoch="},
		{"invalid cell among localized dates", "a:date", "", "a\n01/02/2024\n13/02/2024\noops\n",
			`error: line 4, column "a": "oops"`},
		{"no rows", "a:int", "", "a\n", "<a:int>"},
		{"no rows to infer from", "", "", "a\n", "error: no rows"},
	})
}

func TestCSVStructure(t *testing.T) {
	runCases(t, []decodeCase{
		{"curl -d", "", "", "a,b1,2", "error: --data-binary"},
		{"long curl -d", "", "", strings.Repeat("a,b", 200_000), "error: --data-binary"},
		{"short row", "", "", "a,b\n1,2\n3\n", `error: line 3…column "b"`},
		{"long row", "", "", "a,b\n1,2\n3,4,5\n6,7\n", `error: line 3…"5"`},
		{"open quote", "", "", "a,b\n1,2\n3,\"x\n4,y\n", "error: line 3…never closed"},
		{"text after a quote", "", "", "a,b\n1,\"x\"y\n", "error: line 2…closing quote"},
		{"quotes", "", "", "a,b\n1,\"x\"\"\n\"\"\"\n", "(1|x\"\n\")"},
		{"header too short", "", "", "a,b\nx,y,z\np,q,r\n", "error: line 1…skip="},
		{"header too short for numbers", "", "", "a,b\n1,2,3\n4,5,6\n", "error: line 1…skip="},
		{"one column with commas", "", "", "name\nLee, Bo\nDoe, Jo\n", "error: delimiter="},
		{"one column with a comma", "name:string", "", "name\nAnn\nLee, Bo\n", `error: line 3…"Bo"`},
		{"one column", "", "delimiter=tab", "name\nLee, Bo\n", "(Lee, Bo)"},
		{"title as wide as the header", "", "", "Sales, Q1\n\na,b\n1,2\n", "error: line 1…skip="},
		{"skip", "", "skip=2", "Sales, Q1\n\na,b\n1,2\n", "<a:long b:long> (1|2)"},
		{"no header", "", "", "1,x\n2,y\n", "error: looks like data…header=false"},
		{"header=false", "", "header=false", "1,x\n", "<column1:long column2:string> (1|x)"},
		{"header=false appends", "a:int b:string c:int", "header=false", "1,x", "(1|x|∅)"},
		{"years as names", "", "skip=0", "land,2024\nx,1\n", "<land:string 2024:long> (x|1)"},
		{"rows the header", "a:int b:int", "", "1,2\na,b\n3,4\n", "error: line 1…the header"},
		{"units above a column with gaps", "", "", "a,b\n,$\n1,2\n3,\n4,NA\n5,6\n", "error: line 2…header-rows=2"},
		{"units", "", "", "a,b\n,kg\n1,2\n3,4\n", "error: line 2…header-rows=2"},
		{"header-rows", "", "header-rows=2", "a,b\n,kg\n1,2\n3,4\n", "<a:long b:long> (1|2) (3|4)"},
		{"header-rows past an empty row", "", "header-rows=2", "a,b\n,\n1,2\n3,4\n", "error: line 3…looks like data"},
		{"spaces only inside quotes", "", "header=false", "1,\"a, b\"\n2,\"c, d\"\n3,  e\n",
			"(1|a, b) (2|c, d) (3|  e)"},
		{"totals", "", "", "a,b\nx,2\nTotal,2\n\n", "error: line 3…footer-rows=1"},
		{"totals in an append", "a:string b:string c:int", "", "a,b,c\nx,y,2\nTOTAL:,,2\n", "error: footer-rows=1"},
		{"footer-rows", "", "footer-rows=2", "a,b\r\n1,2\r\nTotal,2\r\n\r\nEnd\r\n,\r\n", "<a:long b:long> (1|2)"},
		{"totals as data", "", "footer-rows=0", "a,b\nx,2\nTotal,2\n", "(x|2) (Total|2)"},
		{"two delimiters", "", "", "a,b;c\nx,y;z\n", "error: delimiter="},
		{"a row like the header", "", "", "a,b\na,b\n", "(a|b)"},
		{"JSON", "", "", "{\"a\":1,\"b\":2}\n{\"a\":1,\"b\":2}\n", "error: format=json"},
	})
}

func FuzzCSV(f *testing.F) {
	for _, body := range exportedCSVVariants {
		f.Add(body)
	}
	fuzzFormat(f, "csv", parseSchema("id:int name:string amount:decimal(9,2) day:timestamp"))
}

func TestFormatOptionsDoNotAffectDefaultsOrJSON(t *testing.T) {
	const table = `[{"id":1,"name":"n","type":"double","required":false},
		{"id":2,"name":"price","type":"decimal(9,3)","required":false,"write-default":"1.500"},
		{"id":3,"name":"day","type":"date","required":false,"write-default":1},
		{"id":4,"name":"list","type":{"type":"list","element-id":5,"element":"double","element-required":true},"required":false}]`
	for _, query := range []string{"", "decimal=comma", "epoch=s", "evolve"} {
		runCases(t, []decodeCase{{query, table, query, "n;list\n2,5;[1.234,0.5]\n",
			"(2.5|1.500|1970-01-02|(1.234|0.5))"}})
	}
}

func TestUnquotedCellPreservesEmptyStrings(t *testing.T) {
	dates := "\"a\",\"b\"\n" + strings.Repeat("\"13/01/2024\",\"\"\n", csv.SampleRows) + ",x\n"
	runCases(t, []decodeCase{{"found while profiling", "a:date b:string", "", dates,
		strings.Repeat("(2024-01-13|) ", csv.SampleRows) + "(∅|x)"}})
	for _, rows := range []int{1, 2 * csv.SampleRows} {
		quoted := "\"a\",\"b\"\n" + strings.Repeat("\"x\",\"\"\n", rows)
		for _, table := range []string{"", "a:string b:string"} {
			runCases(t, []decodeCase{
				{"unquoted", table, "", quoted + "\"y\",\n", strings.Repeat("(x|) ", rows) + "(y|∅)"},
				{"all quoted", table, "", quoted + "\"y\",\"\"\n", strings.Repeat("(x|∅) ", rows) + "(y|∅)"},
			})
		}
	}
}
