package cli

import (
	"maps"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/starling/starling"
	"github.com/starling/starling/option"
)

var completeDirectory = cobra.FixedCompletions(nil, cobra.ShellCompDirectiveFilterDirs)

// completeSetting completes the keys for --set, and after the equals sign the registered names for the key.
func completeSetting(_ *cobra.Command, _ []string, typed string) ([]string, cobra.ShellCompDirective) {
	names := map[string][]string{}
	collectKeys(names, "", option.Describe(starling.Experiment{}))
	var completions []string
	directive := cobra.ShellCompDirectiveNoFileComp
	if key, _, ok := strings.Cut(typed, "="); ok {
		for _, name := range names[key] {
			completions = append(completions, key+"="+name)
		}
	} else {
		for _, key := range slices.Sorted(maps.Keys(names)) {
			completions = append(completions, key+"=")
		}
		directive |= cobra.ShellCompDirectiveNoSpace
	}
	return slices.DeleteFunc(completions, func(completion string) bool { return !strings.HasPrefix(completion, typed) }), directive
}

// collectKeys maps each dotted key to the registered names that it can take.
func collectKeys(names map[string][]string, prefix string, keys []option.Key) {
	for _, k := range keys {
		key, inner := prefix+k.Name, prefix+k.Name+"."
		if k.Inline {
			inner = prefix
		}
		if names[key] = nil; k.Many { // set as a whole
			continue
		}
		collectKeys(names, inner, k.Keys)
		for _, c := range k.Choices {
			names[key] = append(names[key], c.Name)
			collectKeys(names, inner, c.Keys)
		}
	}
}
