package rundir

import (
	"cmp"
	"fmt"
	"maps"
	"path/filepath"
	"slices"
	"strings"

	"github.com/starling/starling/option"
)

// Settings are the keys of a config.yaml that can change a result, with their values as strings.
type Settings map[string]string

// addedDefaults are the defaults of the keys that the first release did not write. Settings omit them, so that runs of
// one experiment by different builds are equal.
var addedDefaults = Settings{
	"data.pixel_max": "0", "model.reinitialize": "false", "privacy.unit": "client", "train.label_smoothing": "0", "train.warmup_rounds": "0",
}

// ReadSettings reads the config.yaml of the run in dir. The run's algorithm need not be registered.
func ReadSettings(dir string) (Settings, error) {
	doc, err := option.ReadFile(filepath.Join(dir, Config))
	if err != nil {
		return nil, err
	}
	return ExtractSettings(doc), nil
}

// MarshalSettings returns the settings in the config.yaml that a run of the experiment would write.
func MarshalSettings(experiment any) (Settings, error) {
	doc, err := option.NewDocument(experiment)
	if err != nil {
		return nil, err
	}
	return ExtractSettings(doc), nil
}

// ExtractSettings returns the settings in a parsed config.yaml.
func ExtractSettings(doc *option.Document) Settings {
	s := maps.Collect(doc.Settings())
	maps.DeleteFunc(s, func(key, value string) bool {
		isDefault := value == addedDefaults[key] || key == "train.schedule.rounds" && value == s["rounds"]
		return isDefault || key == "state_memory" || strings.HasPrefix(key, "checkpoint.")
	})
	return s
}

// ListDifferingKeys returns the sorted keys whose values are not equal in all the settings.
func ListDifferingKeys(all ...Settings) []string {
	keys := map[string]bool{}
	for _, s := range all {
		for _, side := range []Settings{s, all[0]} {
			for key := range side {
				if s[key] != all[0][key] {
					keys[key] = true
				}
			}
		}
	}
	return slices.Sorted(maps.Keys(keys))
}

// DescribeChange names the first key that differs, with both values. It returns "" if the settings are equal.
func DescribeChange(before, now Settings) string {
	keys := ListDifferingKeys(before, now)
	if len(keys) == 0 {
		return ""
	}
	return fmt.Sprintf("%s was %s, and is now %s", keys[0], cmp.Or(before[keys[0]], "absent"), cmp.Or(now[keys[0]], "absent"))
}
