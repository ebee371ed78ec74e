package option

import (
	"fmt"
	"slices"
	"strings"
	"unicode"

	"github.com/agnivade/levenshtein"
)

// suggest returns the part of an error message that names the valid alternatives to an unknown word.
func suggest(word string, known []string) string {
	switch match, found := findIntended(word, known); {
	case found:
		return fmt.Sprintf("did you mean %q?", match)
	case len(known) == 0:
		return "there is none to choose from"
	case len(known) == 2:
		return "expected " + strings.Join(known, " or ")
	default:
		return "expected one of: " + strings.Join(known, ", ")
	}
}

// synonyms maps common names to the registered ones, where the spellings are too different to match.
var synonyms = map[string]string{"auc": "auroc", "rocauc": "auroc", "aucroc": "auroc", "prauc": "auprc", "aucpr": "auprc"}

// findIntended returns the known name that word misspells, abbreviates or extends. Case and separators are ignored.
func findIntended(word string, known []string) (match string, found bool) {
	const maxEdits, minPrefixLength = 2, 3
	word = truncate(word)
	letters := strings.Join(splitWords(word), "")
	if slices.Contains(known, synonyms[letters]) {
		return synonyms[letters], true
	}
	minEdits := maxEdits + 1
	var completions []string
	for _, name := range known {
		nameLetters := strings.Join(splitWords(name), "")
		edits, transposed := countEdits(letters, nameLetters)
		if isAcronym(letters, name) || isAcronym(nameLetters, word) {
			edits = min(edits, 1)
		} else if !transposed && 3*edits >= max(len(letters), len(nameLetters)) { // mae is no misspelling of mse
			edits = maxEdits + 1
		}
		if edits < minEdits {
			match, minEdits = name, edits
		}
		if min(len(letters), len(nameLetters)) >= minPrefixLength && (strings.HasPrefix(nameLetters, letters) || strings.HasPrefix(letters, nameLetters)) {
			completions = append(completions, name)
		}
	}
	if match == "" && len(completions) == 1 {
		match = completions[0]
	}
	return match, match != ""
}

func splitWords(name string) []string {
	return strings.FieldsFunc(strings.ToLower(name), func(r rune) bool { return !unicode.IsLetter(r) && !unicode.IsDigit(r) })
}

// isAcronym reports whether letters are the initials of a name of several words.
func isAcronym(letters, name string) bool {
	words := splitWords(name)
	return len(words) > 1 && slices.EqualFunc([]rune(letters), words, func(r rune, word string) bool { return strings.HasPrefix(word, string(r)) })
}

// countEdits returns the edit distance, in which a transposition of adjacent letters counts as one edit, and whether
// such a transposition is the only edit.
func countEdits(word, name string) (edits int, transposed bool) {
	edits = levenshtein.ComputeDistance(word, name)
	for i := 1; i < len([]rune(word)); i++ {
		swapped := []rune(word)
		swapped[i-1], swapped[i] = swapped[i], swapped[i-1]
		remaining := levenshtein.ComputeDistance(string(swapped), name)
		edits, transposed = min(edits, 1+remaining), transposed || remaining == 0
	}
	return edits, transposed
}
