package rundir

import (
	"testing"

	"github.com/starling/starling/option"
)

func TestSettingsOmitOnlyDefaults(t *testing.T) {
	base := ExtractSettings(must(option.Parse(Config, []byte("rounds: 2"))))
	for section, expected := range map[string]string{
		"data: {pixel_max: 0}":           "",
		"model: {reinitialize: false}":   "",
		"train: {schedule: {rounds: 2}}": "",
		"data: {pixel_max: 16}":          "data.pixel_max was absent, and is now 16",
		"data: {stratify: false}":        "data.stratify was absent, and is now false",
		"train: {schedule: {rounds: 3}}": "train.schedule.rounds was absent, and is now 3",
	} {
		if actual := DescribeChange(base, ExtractSettings(must(option.Parse(Config, []byte("rounds: 2\n"+section))))); actual != expected {
			t.Errorf("%s: got %q, expected %q", section, actual, expected)
		}
	}
}
