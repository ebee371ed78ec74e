package reader

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"regexp"
	"slices"
	"strings"
)

// A splitFile is a path and the split that it holds.
type splitFile struct {
	path string
	role Role
}

// skipped is the role of a file or directory that is not read.
const skipped Role = -1

// SplitValues maps the values of Options.Splits to their roles.
var SplitValues = map[string]Role{"train": Train, "validation": Validation, "test": Test, "skip": skipped}

var (
	// splitNames are the split names that Hugging Face recognizes.
	splitNames = map[string]Role{
		"train": Train, "training": Train, "validation": Validation, "val": Validation, "valid": Validation, "dev": Validation,
		"test": Test, "testing": Test, "t10k": Test, "eval": Test, "evaluation": Test,
	}
	legacyUnknownNames = []string{"dev", "eval", "evaluation"}
	// ambiguousWord matches the splits of published datasets that have no standard use, and compounds such as testset.
	ambiguousWord = regexp.MustCompile(`^(?i:extra|holdout|heldout|unlabeled|unsupervised|(test|testing|val|valid|validation|dev|eval)(set|data|dataset|images))$`)
)

// A word ends at a separator, a digit or a change of case: salesTrain2, UCITest.
var (
	wordPattern       = regexp.MustCompile(`t10k|\p{Lu}?\p{Ll}+|\p{Lu}+|\p{Lo}+|\d+`)
	acronymPattern    = regexp.MustCompile(`(\p{Lu})(\p{Lu}\p{Ll})`)
	legacyWordPattern = regexp.MustCompile(`[^-_. ]+`)
)

const wordSeparators = "-_. "

func (o Options) splitWords(name string) []string {
	if o.Legacy {
		return legacyWordPattern.FindAllString(name, -1)
	}
	return wordPattern.FindAllString(acronymPattern.ReplaceAllString(name, "$1 $2"), -1)
}

// findSplit returns the role that a directory's name, or one word of a file's name, denotes.
func (o Options) findSplit(name string) (Role, bool) {
	if value, ok := o.Splits[name]; ok {
		return SplitValues[value], true
	} else if name = strings.ToLower(name); o.Legacy && slices.Contains(legacyUnknownNames, name) {
		return Train, false
	}
	role, ok := splitNames[name]
	return role, ok
}

// getStem returns a file's name without its extension.
func getStem(path string) string {
	name := strings.TrimSuffix(filepath.Base(path), ".gz")
	return strings.TrimSuffix(name, filepath.Ext(name))
}

// A fileName is the split information in the name of a file.
type fileName struct {
	splitFile
	hasSplit  bool
	listed    bool   // in Options.Splits
	ambiguous bool   // it names several splits, or matches ambiguousWord
	remainder string // the stem without the split's word
}

func (o Options) parseFileName(path string) fileName {
	name := fileName{splitFile: splitFile{path, Train}, remainder: getStem(path)}
	words := o.splitWords(filepath.Base(path))
	for _, key := range slices.Concat([]string{filepath.Base(path), name.remainder}, words) {
		if value, ok := o.Splits[key]; ok && !name.listed {
			name.role, name.hasSplit, name.listed = SplitValues[value], true, true
		}
	}
	for _, word := range words {
		_, listed := o.Splits[word]
		switch role, ok := o.findSplit(word); {
		case name.listed && (listed || role != name.role):
		case ok && (!name.hasSplit || role == name.role):
			name.role, name.hasSplit = role, true
			rest, isSuffix := strings.CutSuffix(name.remainder, word)
			if !isSuffix || o.Legacy {
				rest = strings.Replace(name.remainder, word, "", 1)
			}
			name.remainder = strings.Trim(rest, wordSeparators)
		case ok, ambiguousWord.MatchString(word):
			name.ambiguous = !name.listed
		}
	}
	return name
}

func newUnknownSplitError(path string) error {
	return fmt.Errorf("%s: the name does not determine whether this is training, validation or test data; "+
		"set data.splits: {%q: SPLIT}, where SPLIT is train, validation, test or skip", path, filepath.Base(path))
}

// assignSplits gives each file the split in its name. Files without one are training data only if no file is named train, and
// each other file is named like test.csv, or like a_test.csv next to a.csv.
func (o Options) assignSplits(paths []string) ([]splitFile, error) {
	var names []fileName
	var files []splitFile
	unassigned := map[string]bool{} // by stem, in lower case
	for _, path := range paths {
		if name := o.parseFileName(path); name.role != skipped && (name.hasSplit || !o.isCentral(path)) {
			if names, files = append(names, name), append(files, name.splitFile); !name.hasSplit {
				unassigned[strings.ToLower(name.remainder)] = true
			}
		}
	}
	for _, name := range names {
		switch {
		case o.Fitted || name.listed:
		case name.ambiguous && len(names) > 1, !name.hasSplit && hasTrainingCounterpart(name.remainder, unassigned):
			return nil, newUnknownSplitError(name.path)
		case name.hasSplit && name.role == Validation && len(names) > 1 && !slices.ContainsFunc(names, func(n fileName) bool { return n.role != Validation }):
			return nil, newUnknownSplitError(name.path)
		case !name.hasSplit || len(unassigned) == 0:
		case name.role == Train:
			return nil, newUnknownSplitError(names[slices.IndexFunc(names, func(n fileName) bool { return !n.hasSplit })].path)
		case name.remainder != "" && !unassigned[strings.ToLower(name.remainder)]:
			return nil, newUnknownSplitError(name.path)
		}
	}
	return files, nil
}

// hasTrainingCounterpart reports whether a split's name is joined to other letters, as in xtest next to xtrain or x.
func hasTrainingCounterpart(stem string, stems map[string]bool) bool {
	for word, role := range splitNames {
		before, after, found := strings.Cut(strings.ToLower(stem), word)
		if found && role != Train && (stems[before+"train"+after] || stems[before+"training"+after] || stems[before+after]) {
			return true
		}
	}
	return false
}

func (o Options) isCentral(path string) bool {
	if o.Central == "" || o.Legacy {
		return false
	}
	a, errA := os.Stat(path)
	b, errB := os.Stat(o.Central)
	return errA == nil && errB == nil && os.SameFile(a, b)
}

// findSplitFiles finds the files with one of the extensions: path itself, those in its split directories, or else those
// directly in it. Any other such file under path is an error, unless Options.Splits assigns or skips it.
func (o Options) findSplitFiles(path string, extensions ...string) ([]splitFile, error) {
	if info, err := os.Stat(path); err != nil || !info.IsDir() {
		return []splitFile{{path, Train}}, err
	}
	directories, topLevel, err := listFiles(path, extensions)
	if err != nil {
		return nil, err
	}
	var found []splitFile
	var unread []string // directories
	for _, directory := range directories {
		role, ok := o.findSplit(filepath.Base(directory))
		if !ok {
			unread = append(unread, directory)
		} else if role != skipped {
			nested, paths, err := listFiles(directory, extensions)
			if unread = append(unread, nested...); err != nil {
				return nil, err
			}
			for _, p := range paths {
				if o.Splits[filepath.Base(p)] != "skip" {
					found = append(found, splitFile{p, role})
				}
			}
		}
	}
	if found != nil {
		if topLevel, err = o.filterTopLevelFiles(topLevel); err != nil {
			return nil, err
		}
	}
	assigned, err := o.assignSplits(topLevel)
	if found = append(found, assigned...); err != nil {
		return nil, err
	} else if len(found) == 0 {
		return nil, fmt.Errorf("%s: no %s files in this directory, or in its train and test subdirectories", path, extensions[0])
	}
	slices.SortStableFunc(found, func(a, b splitFile) int { return cmp.Compare(a.role, b.role) })
	return found, o.checkUnreadDirectories(unread, extensions)
}

// filterTopLevelFiles returns the files to read among those next to split directories. Each must name its split.
func (o Options) filterTopLevelFiles(paths []string) (named []string, err error) {
	for _, path := range paths {
		switch {
		case o.Legacy, filepath.Base(path) == CentralFile, isMetadata(path):
		case o.parseFileName(path).hasSplit:
			named = append(named, path)
		case !o.Fitted && !o.isCentral(path):
			return nil, newUnknownSplitError(path)
		}
	}
	return named, nil
}

// leafWorkDirectories hold the copies that LEAF's preprocessing writes next to train and test.
var leafWorkDirectories = []string{"all_data", "sampled_data", "rem_user_data", "raw_data", "intermediate"}

// checkUnreadDirectories rejects a data file in the directories, at any depth. Runs and partitions are not data.
func (o Options) checkUnreadDirectories(directories, extensions []string) error {
	for _, directory := range directories {
		name := filepath.Base(directory)
		if o.Fitted || o.Splits[name] == "skip" || o.isCentral(directory) || isOutputDirectory(directory) || slices.Contains(leafWorkDirectories, name) {
			continue
		}
		nested, paths, _ := listFiles(directory, extensions) // an unreadable directory, such as lost+found, holds no data
		if i := slices.IndexFunc(paths, func(p string) bool { return !isMetadata(p) && !o.isCentral(p) }); i >= 0 {
			return fmt.Errorf("%s would not be read, since %q is not a split directory directly in data.path; move the file, "+
				"or set data.splits: {%[2]q: skip}, or train, validation or test for a directory directly in data.path", paths[i], name)
		}
		if err := o.checkUnreadDirectories(slices.DeleteFunc(nested, isSymlink), extensions); err != nil {
			return err
		}
	}
	return nil
}

func isOutputDirectory(directory string) bool {
	return slices.ContainsFunc([]string{".lock", ManifestFile}, func(name string) bool {
		_, err := os.Stat(filepath.Join(directory, name))
		return err == nil
	})
}

func isSymlink(path string) bool {
	_, err := os.Readlink(path)
	return err == nil
}

// listFiles returns the subdirectories of a directory, and its files with one of the extensions.
func listFiles(directory string, extensions []string) (directories, paths []string, err error) {
	directories, paths, err = listDirectory(directory)
	return directories, slices.DeleteFunc(paths, func(p string) bool { return !slices.Contains(extensions, getExtension(p)) }), err
}
