package cli

import (
	"bytes"
	"encoding/json"
	"fmt"
	"io"
	"slices"
	"strings"

	"github.com/spf13/cobra"

	"github.com/starling/starling"
	"github.com/starling/starling/internal/catalog"
	"github.com/starling/starling/option"
)

func listCommand() *cobra.Command {
	var asJSON bool
	cmd := &cobra.Command{
		Use:   "list [KIND [NAME]]",
		Short: "List the registered algorithms, models, datasets and other components",
		Long:  "List the names that an experiment file can use. With a KIND, also show each entry's description, options and defaults.",
		Example: `  starling list
  starling list algorithms
  starling list models cnn --json`,
		Args: cobra.MaximumNArgs(2),
		ValidArgsFunction: func(_ *cobra.Command, args []string, _ string) ([]string, cobra.ShellCompDirective) {
			kinds, _ := findKinds(args)
			if len(args) == 1 && kinds != nil {
				return entryNames(kinds[0]), cobra.ShellCompDirectiveNoFileComp
			}
			return kindNames(kinds), cobra.ShellCompDirectiveNoFileComp
		},
		RunE: newAction(func(cmd *cobra.Command, args []string, _ *display) error {
			kinds, err := findKinds(args)
			if err != nil {
				return &starling.InputError{Err: err}
			}
			if asJSON {
				return listJSON(cmd.OutOrStdout(), kinds, len(args) > 0)
			}
			var text bytes.Buffer
			if len(args) == 0 {
				listNames(&text, kinds)
			} else {
				listEntries(&text, kinds[0])
			}
			_, err = text.WriteTo(cmd.OutOrStdout())
			return err
		}),
	}
	cmd.Flags().BoolVar(&asJSON, "json", false, "write JSON")
	return cmd
}

// findKinds returns all kinds, or the one that args name, with all its entries or the one that they name.
func findKinds(args []string) ([]catalog.Kind, error) {
	kinds := catalog.Kinds(option.Describe(starling.Experiment{}))
	if len(args) == 0 {
		return kinds, nil
	}
	i := slices.IndexFunc(kinds, func(k catalog.Kind) bool { return args[0] == k.Name || args[0]+"s" == k.Name })
	if i < 0 {
		return nil, fmt.Errorf("unknown kind %q; expected one of: %s", args[0], strings.Join(kindNames(kinds), ", "))
	}
	kind := kinds[i]
	if len(args) > 1 {
		names := entryNames(kind)
		if i = slices.Index(names, args[1]); i < 0 {
			return nil, fmt.Errorf("unknown %s %q; expected one of: %s", kind.Singular, args[1], strings.Join(names, ", "))
		}
		kind.Entries = kind.Entries[i : i+1]
	}
	return []catalog.Kind{kind}, nil
}

func kindNames(kinds []catalog.Kind) (names []string) {
	for _, k := range kinds {
		names = append(names, k.Name)
	}
	return names
}

func entryNames(k catalog.Kind) (names []string) {
	for _, e := range k.Entries {
		names = append(names, e.Name)
	}
	return names
}

// listJSON writes one kind as a list of entries, and all as an object of such lists.
func listJSON(w io.Writer, kinds []catalog.Kind, one bool) error {
	if one {
		return printJSON(w, kinds[0].Entries)
	}
	all := map[string][]catalog.Entry{}
	for _, k := range kinds {
		all[k.Name] = k.Entries
	}
	return printJSON(w, all)
}

func printJSON(w io.Writer, v any) error {
	encoder := json.NewEncoder(w)
	encoder.SetIndent("", "  ")
	encoder.SetEscapeHTML(false)
	return encoder.Encode(v)
}

func listNames(w *bytes.Buffer, kinds []catalog.Kind) {
	for _, k := range kinds {
		if len(k.Entries) > 0 {
			fmt.Fprintf(w, "%s (%s)\n%s", k.Name, k.Key, wrapWords("  ", entryNames(k)))
		}
	}
	fmt.Fprintln(w, "\nFor descriptions, options and defaults: starling list algorithms, and so on.")
}

func listEntries(w *bytes.Buffer, kind catalog.Kind) {
	write := func(indent, label string, parts ...string) {
		if text := strings.Join(parts, ", "); text != "" {
			w.WriteString(wrapWords(indent, strings.Fields(label+text)))
		}
	}
	if len(kind.Entries) == 0 {
		write("", "", "This program has registered no "+kind.Singular+".")
	}
	for i, e := range kind.Entries {
		if i > 0 {
			fmt.Fprintln(w)
		}
		fmt.Fprintln(w, e.Name)
		write("  ", "", e.Summary)
		write("  ", "Paper: ", e.Paper)
		write("  ", "Needs: ", e.Needs...)
		write("  ", "Combines with: ", e.CombinesWith...)
		write("  ", "Ignores in train: ", e.Ignores...)
		for _, k := range e.Options() {
			fmt.Fprintln(w, strings.TrimSuffix("    "+k.Name+": "+k.Default, ": "))
			write("        ", "", strings.TrimSpace(k.Doc+" ("+catalog.DescribeValues(k)+")"))
		}
	}
}
