package reader

import (
	"strings"
	"testing"
)

const onePixelImage = "P5 1 1 255\n\x01"

func TestImageDirectoriesThatResembleSplits(t *testing.T) {
	for directories, expected := range map[string]string{
		"seg_train/cat seg_test/cat":       `{"seg_test": SPLIT}`,
		"training_set/cat test_set/cat":    `{"test_set": SPLIT}`,
		"TrainImages/cat TestImages/cat":   `{"TestImages": SPLIT}`,
		"trainset/cat testset/cat":         `{"testset": SPLIT}`,
		"train/cat extra/cat":              `{"extra": SPLIT}`,
		"car bullet_train extra_large":     "",
		"train/test_tube test/test_tube":   "",
		"north/contest south/testosterone": "",
	} {
		contents := map[string]string{}
		for directory := range strings.FieldsSeq(directories) {
			contents[directory+"/a.pgm"] = onePixelImage
		}
		_, err := readFiles(t, contents, Options{})
		assertError(t, directories, err, expected)
	}
}

func TestListedImageDirectoriesAreSplits(t *testing.T) {
	contents := map[string]string{"seg_train/cat/a.pgm": onePixelImage, "seg_test/cat/a.pgm": onePixelImage}
	c, err := readFiles(t, contents, Options{Splits: map[string]string{"seg_train": "train", "seg_test": "test"}})
	requireNoError(t, err)
	if len(c.Blocks) != 2 || c.Blocks[0].Role != Test || c.Blocks[1].Role != Train || c.Blocks[0].Label.At(0) != "cat" {
		t.Errorf("got %+v, expected a test block and a training block of the class cat", c.Blocks)
	}
}

func TestFileNamesThatResembleSplits(t *testing.T) {
	const content = "x,y\n1,0\n"
	for name, expected := range map[string]string{
		"testdata.csv":      `{"testdata.csv": SPLIT}`,
		"TESTDATA.csv":      `{"TESTDATA.csv": SPLIT}`,
		"sales_testset.csv": `{"sales_testset.csv": SPLIT}`,
		"salestest.csv":     `{"salestest.csv": SPLIT}`,
		"latest.csv":        "",
		"valencia.csv":      "",
	} {
		_, err := readFiles(t, map[string]string{"sales.csv": content, name: content}, Options{})
		assertError(t, name, err, expected)
	}
}

func TestTextFileWithTheSameHeaderIsNotIgnored(t *testing.T) {
	for content, expected := range map[string]string{"x\ty\r\n2\t1\r\n": "b.txt would not be read", "Exported in May.\n": "", "": ""} {
		_, err := readFiles(t, map[string]string{"a.csv": "x,y\n1,0\n", "b.txt": content}, Options{})
		assertError(t, content, err, expected)
	}
}
