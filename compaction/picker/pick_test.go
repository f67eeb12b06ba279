package picker

import (
	"encoding/binary"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"
	"strconv"
	"strings"
	"testing"

	"github.com/stretchr/testify/require"
)

// A script is a series of cases, separated by blank lines: a command with its
// policy, one line for each file ("name bytes first-last flags…", where name*N
// repeats it), a line of dashes and the expected output.
func TestPickerScripts(t *testing.T) {
	scripts, err := filepath.Glob("testdata/*.txt")
	require.NoError(t, err)
	require.NotEmpty(t, scripts)
	for _, script := range scripts {
		text, err := os.ReadFile(script)
		require.NoError(t, err)
		for block := range strings.SplitSeq(strings.TrimSpace(string(text)), "\n\n") {
			input, expected, _ := strings.Cut(block, "\n----\n")
			lines := strings.Split(input, "\n")
			t.Run(strings.TrimPrefix(lines[0], "# "), func(t *testing.T) {
				require.Equal(t, expected, runCase(t, strings.Fields(lines[1]), lines[2:]))
			})
		}
	}
}

func runCase(t *testing.T, command, lines []string) string {
	policy := Policy{TargetBytes: 100 << 20, GroupBytes: 10_000 << 20,
		Ordered: !slices.Contains(command, "unordered"), Idle: slices.Contains(command, "idle")}
	if size, ok := strings.CutPrefix(command[len(command)-1], "group="); ok {
		policy.GroupBytes = parseInt(t, size) << 20
	}
	var files []File
	var names []string
	for _, line := range lines {
		fields := strings.Fields(line)
		name, repeatCount, repeated := strings.Cut(fields[0], "*")
		if !repeated {
			repeatCount = "1"
		}
		for range parseInt(t, repeatCount) {
			files = append(files, parseFile(t, len(files), fields[1:]))
			names = append(names, name)
		}
	}
	if command[0] == "depth" {
		return strconv.Itoa(ComputeDepth(files))
	}
	var out []string
	pick := map[string]func([]File, Policy) []Group{"full": PickFull, "background": PickBackground}[command[0]]
	for _, group := range pick(files, policy) {
		var members []string
		for _, f := range group.Files {
			members = append(members, names[f.ID])
		}
		line := fmt.Sprintf("%s (%d): %s", strings.Join(slices.Compact(members), " "), len(group.Files), group.Reason)
		if group.Partial {
			line += ", partial"
		}
		out = append(out, line)
	}
	if out == nil {
		return "nothing"
	}
	return strings.Join(out, "\n")
}

func parseFile(t *testing.T, id int, fields []string) File {
	f := File{ID: id, Bytes: parseInt(t, fields[0]) << 20, Rows: 100, Sorted: true, Commit: int64(-id)}
	if first, last, ok := strings.Cut(fields[1], "-"); ok {
		f.Keys = newRange(parseInt(t, first), parseInt(t, last))
	}
	for _, field := range fields[2:] {
		switch flag, value, _ := strings.Cut(field, "="); flag {
		case "unsorted":
			f.Sorted = false
		case "old-order":
			f.Sorted, f.OldOrder = false, true
		case "old-spec":
			f.OldSpec, f.Partition = true, "old"
		case "partition":
			f.Partition = value
		case "commit":
			f.Commit = parseInt(t, value)
		case "deleted":
			f.DeleteFiles, f.DeletedRows = 1, parseInt(t, value)
		case "delete-files":
			f.DeleteFiles = int(parseInt(t, value))
		default:
			t.Fatalf("unknown flag %q", field)
		}
	}
	return f
}

func parseInt(t *testing.T, text string) int64 {
	n, err := strconv.ParseInt(text, 10, 64)
	require.NoError(t, err)
	return n
}

func newRange(first, last int64) Range {
	return Range{
		First: binary.BigEndian.AppendUint64(nil, uint64(first)),
		Last:  binary.BigEndian.AppendUint64(nil, uint64(last)), Known: true,
	}
}

// simulatedTable simulates rewrites, assuming a uniform distribution of keys over each file's range.
type simulatedTable struct {
	policy    Policy
	files     []File
	lastID    int
	rewritten int64
}

func (s *simulatedTable) add(size, first, last, commit int64) {
	s.lastID++
	s.files = append(s.files,
		File{ID: s.lastID, Bytes: size, Rows: size, Keys: newRange(first, last), Sorted: true, Commit: commit})
}

func (s *simulatedTable) rewrite(groups []Group) {
	for _, group := range groups {
		first, last, total := int64(1)<<62, int64(0), SumBytes(group.Files)
		for _, f := range group.Files {
			first = min(first, int64(binary.BigEndian.Uint64(f.Keys.First)))
			last = max(last, int64(binary.BigEndian.Uint64(f.Keys.Last)))
			s.files = slices.DeleteFunc(s.files, func(live File) bool { return live.ID == f.ID })
		}
		s.rewritten += total
		commit := int64(-s.lastID)
		for done := int64(0); done < total; done += s.policy.TargetBytes {
			size := min(s.policy.TargetBytes, total-done)
			s.add(size, first+(last-first)*done/total, first+(last-first)*(done+size)/total, commit)
		}
	}
}

func TestBackgroundBoundsDepthAndWriteAmplification(t *testing.T) {
	for _, target := range []int64{5_000, 50_000, 1 << 30} {
		for _, idle := range []bool{false, true} {
			random := rand.New(rand.NewPCG(1, uint64(target)))
			s := simulatedTable{policy: Policy{TargetBytes: target, GroupBytes: 64 * target, Ordered: true, Idle: idle}}
			var ingested int64
			for i := range int64(1000) {
				size := 500 + random.Int64N(1000)
				ingested += size
				s.add(size, random.Int64N(1000), 1<<30-random.Int64N(1000), i)
				for {
					groups := PickBackground(s.files, s.policy)
					if groups == nil {
						break
					}
					s.rewrite(groups)
				}
				require.LessOrEqual(t, ComputeDepth(s.files), MaxRuns)
			}
			t.Logf("target %d, idle %t: rewrote %.2f repeatCount", target, idle, float64(s.rewritten)/float64(ingested))
			require.LessOrEqual(t, s.rewritten, 5*ingested)
		}
	}
}

func TestFullReachesDepthOneAndStops(t *testing.T) {
	for seed := range uint64(300) {
		random := rand.New(rand.NewPCG(seed, 0))
		s := simulatedTable{policy: Policy{
			TargetBytes: 100_000, GroupBytes: 300_000 + random.Int64N(3_000_000), Ordered: true,
		}}
		for i := range random.Int64N(60) + 1 {
			first := random.Int64N(100) << 20
			s.add(1+random.Int64N(300_000), first, first+random.Int64N(1+random.Int64N(30))<<20, i)
		}
		require.Len(t, BuildRuns(s.files), ComputeDepth(s.files), "seed %d", seed)
		for round := 0; ; round++ {
			groups := PickFull(s.files, s.policy)
			if groups == nil {
				break
			}
			require.Less(t, round, 8, "seed %d", seed)
			s.rewrite(groups)
			s.policy.GroupBytes *= 2
		}
		require.Equal(t, 1, ComputeDepth(s.files), "seed %d", seed)
	}
}
