package option

import (
	"maps"
	"strings"
	"testing"
)

func TestFindIntended(t *testing.T) {
	known := strings.Fields("auprc auroc bce cross-entropy f1 fedala fedavg krum lr mean median mse optimizer sgd trimmed-mean")
	for word, expected := range map[string]string{
		"fedagv": "fedavg", "medain": "median", "sdg": "sgd", "rkum": "krum", "FedAvg": "fedavg", "CrossEntropy": "cross-entropy",
		"ce": "cross-entropy", "CE": "cross-entropy", "learning_rate": "lr", "binary-cross-entropy": "bce", "opt": "optimizer",
		"auc": "auroc", "roc_auc": "auroc", "CrossEntropyLoss": "cross-entropy", "MSELoss": "mse",
		"dice": "", "mae": "", "fed": "", "fednew": "", "": "",
	} {
		if match, _ := findIntended(word, known); match != expected {
			t.Errorf("%q gives %q, expected %q", word, match, expected)
		}
	}
}

func TestSuggestListsTwoChoices(t *testing.T) {
	for word, expected := range map[string]string{"gpu": "expected cpu or cuda", "cdua": `did you mean "cuda"?`} {
		if hint := suggest(word, []string{"cpu", "cuda"}); hint != expected {
			t.Errorf("%q gives %q, expected %q", word, hint, expected)
		}
	}
}

// The expected values are PyYAML's.
func TestMergeKeyTakesAList(t *testing.T) {
	doc, err := Parse("x.yaml", []byte("a: &a {x: 1, y: 1}\nb: &b {x: 2, y: 2, z: 2}\nc: {y: 3, <<: [*a, *b]}"))
	if err != nil {
		t.Fatal(err)
	}
	expected := map[string]string{"c.x": "1", "c.y": "3", "c.z": "2"}
	if settings := maps.Collect(doc.Cut("c").Settings()); !maps.Equal(settings, expected) {
		t.Errorf("got %v, expected %v", settings, expected)
	}
	if _, err := Parse("x.yaml", []byte("c: {<<: [1]}")); err == nil || !strings.Contains(err.Error(), "a list of mappings") {
		t.Errorf("merging a number gives %v", err)
	}
}

func TestTaggedUnexportedFieldIsAnError(t *testing.T) {
	options := struct {
		beta float64 `default:"0.5"`
	}{}
	if err := Complete(&options); err == nil || !strings.Contains(err.Error(), "beta has the tags of an option") {
		t.Errorf("got %v with beta = %v", err, options.beta)
	}
}
