package compare

import (
	"cmp"
	"fmt"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/starling/starling/internal/storage/rundir"
)

// A hashCache holds the content hashes of the inputs of runs that recorded none, by path.
type hashCache struct{ hashes sync.Map }

func (c *hashCache) getHash(path string) string {
	hash, _ := c.hashes.LoadOrStore(path, sync.OnceValue(func() string { return rundir.HashContent(path) }))
	return hash.(func() string)()
}

// identifyInputs fills in r.Hashes and r.identity.
func (r *Run) identifyInputs(cache *hashCache) {
	r.Hashes, r.identity = map[string]string{}, maps.Clone(r.Settings)
	locator := rundir.NewLocator(r.Dir)
	for key, value := range r.Settings {
		input, recorded := locator.GetInput(value)
		switch {
		case key == "data.path" && r.Settings["data.name"] != "": // a built-in dataset is the same in any directory
			delete(r.identity, key)
			continue
		case !recorded && rundir.IsPathKey(key):
			input.Hash = cache.getHash(locator.Search(value))
		}
		if input.Hash != "" {
			r.Hashes[key], r.identity[key] = input.Hash, input.Hash
		}
	}
}

// getIdentity returns the row's settings, with each path replaced by the hash of its content.
func (row *Row) getIdentity() rundir.Settings { return row.getFirstRun().identity }

// datasetKeys are the settings that identify a dataset.
var datasetKeys = []string{"data.name", "data.path", "data.label"}

// findDatasetDifference returns the first of datasetKeys on which two rows differ, or "".
func findDatasetDifference(a, b *Row) string {
	for _, key := range datasetKeys {
		if a.getIdentity()[key] != b.getIdentity()[key] {
			return key
		}
	}
	return ""
}

// checkData rejects runs on different datasets, unless they belong to one sweep.
func (c *Comparison) checkData() error {
	rows := c.listEvaluatedRows()
	for _, row := range rows {
		if key := findDatasetDifference(rows[0], row); key != "" && row.dir != rows[0].dir {
			return fmt.Errorf("%s and %s cannot be compared: %s is %s in one and %s in the other; pass them separately",
				rows[0].dir, row.dir, key, rows[0].DescribeSetting(key), row.DescribeSetting(key))
		}
	}
	return nil
}

// DescribeSetting returns the value of a key of config.yaml or, for a path, the file's name and content hash.
func (row *Row) DescribeSetting(key string) string {
	first := row.getFirstRun()
	value := cmp.Or(first.Settings[key], "absent")
	if hash := first.Hashes[key]; hash != "" {
		return fmt.Sprintf("%s (content hash %.8s)", value[strings.LastIndexAny(value, `/\`)+1:], hash)
	}
	return value
}

// getBaselineGroup returns a key that is equal for rows that share a baseline.
func (row *Row) getBaselineGroup() string {
	if row.arm == "" {
		return row.PartitionKey()
	}
	parts := []string{fmt.Sprint(row.varied)}
	for _, key := range datasetKeys {
		parts = append(parts, row.getIdentity()[key])
	}
	return strings.Join(parts, "\n")
}

// preprocessingKeys lists the keys of the data section that change neither the client nor the label of an example.
var preprocessingKeys = strings.Fields("format features exclude categories scale mean std pixel_max channel_axis vocabulary max_length crop crop_padding flip")

// PartitionKey returns a key that is equal for rows whose clients hold the same examples, regardless of preprocessing.
func (row *Row) PartitionKey() string {
	section := maps.Clone(row.getIdentity())
	maps.DeleteFunc(section, func(key, _ string) bool {
		key, found := strings.CutPrefix(key, "data.")
		key, _, _ = strings.Cut(key, ".")
		return !found || slices.Contains(preprocessingKeys, key)
	})
	return fmt.Sprint(section)
}
