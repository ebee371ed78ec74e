package reader

import (
	"context"
	"fmt"
	"maps"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

var (
	legacyImageExtensions = []string{".png", ".jpg", ".jpeg", ".bmp", ".ppm", ".pgm", ".tif", ".tiff", ".webp"}
	imageExtensions       = append(slices.Clone(legacyImageExtensions), ".gif", ".jfif", ".jpe")

	// The names and extensions of files that describe images. Any other file in a class's directory must be an image.
	annotationNames      = []string{"readme", "license", "icon\r"}
	annotationExtensions = []string{
		".txt", ".md", ".csv", ".tsv", ".json", ".jsonl", ".xml", ".xmp", ".yaml", ".yml", ".ini", ".db", ".html", ".log", ".py", ".ipynb", ".sh",
	}
)

// imageLayouts are the values of Options.ImageLayout, indexed by the directory level that holds the classes.
var imageLayouts = []string{"class", "client/class"}

// maxDepth limits directory nesting, and so ends a symbolic link cycle.
const maxDepth = 32

// An imageDirectory is a directory of images, with the split and the names that its path implies.
type imageDirectory struct {
	path  string
	role  Role
	names []string // the directories in its path, without the split directory
	files []string

	inSplit bool // it is a split directory, or inside one
}

// readImages reads image files in class/... or client/class/..., with train and test directories at any level.
func readImages(ctx context.Context, path string, o Options) (*RawDataset, error) {
	imageDirectories := []imageDirectory{{path: path, files: []string{path}}}
	if isDir(path) {
		var err error
		if imageDirectories, err = o.walkImageDirectory(imageDirectory{path: path}, 0); err != nil {
			return nil, err
		}
	}
	if o.ImageLayout == "" && !o.Legacy && hasMasks(imageDirectories) {
		return readMaskedImages(ctx, imageDirectories, o)
	}
	level, err := o.findClassLevel(imageDirectories)
	if err != nil {
		return nil, err
	}
	if o.Unlabeled && slices.ContainsFunc(imageDirectories, func(p imageDirectory) bool { return p.files != nil && len(p.names) <= level }) {
		level = -1
	}
	c, counts, classPaths := &RawDataset{}, map[string]int{}, map[string]string{}
	if level >= 0 {
		c.ImageLayout = imageLayouts[level]
	}
	for _, p := range imageDirectories {
		if level >= 0 && len(p.names) > level {
			counts[p.names[level]] += len(p.files)
			classPaths[p.names[level]] = p.path
		} else if level >= 0 && p.files != nil {
			return nil, fmt.Errorf("%s is not in a class directory; use class/image.png, or client/class/image.png, or set data.format if the data is not images", p.files[0])
		}
		for files := range slices.Chunk(p.files, imagesPerBlock) {
			b := &Block{Origin: p.path, Role: p.role, Len: len(files), Files: files}
			if level >= 0 {
				b.Label = NewConstantColumn(p.names[level])
			}
			if level > 0 {
				b.Client = NewConstantColumn(p.names[0])
			}
			c.Blocks = append(c.Blocks, b)
		}
	}
	c.Classes = slices.Sorted(maps.Keys(counts))
	if i := slices.IndexFunc(c.Classes, func(class string) bool { return counts[class] == 0 }); i >= 0 && !o.Unlabeled {
		return nil, fmt.Errorf("%s: the class has no images (%v); add some, or remove the directory", classPaths[c.Classes[i]], imageExtensions)
	}
	return c, c.decodeImageFiles(ctx, o)
}

// decodeImageFiles decodes the files of every block.
func (c *RawDataset) decodeImageFiles(ctx context.Context, o Options) error {
	decode := func(b *Block) (any, error) {
		return nil, b.setImages(o, func(i int) ([]byte, error) { return os.ReadFile(b.Files[i]) })
	}
	if len(c.Blocks) > 0 { // the first image gives an estimate of the memory for all
		first := &Block{Len: 1, Files: c.Blocks[0].Files}
		if _, err := decode(first); err != nil {
			return err
		} else if err := checkImageMemory(c.CountExamples(), first.Shape); err != nil {
			return err
		}
	}
	if _, err := readInParallel(ctx, c.Blocks, decode); err != nil {
		return err
	}
	return c.finishImages(o)
}

// isImageFile reports whether to decode a file. Unknown extensions count as images inside a class directory.
func (o Options) isImageFile(path string, inClass bool) bool {
	switch name := filepath.Base(path); {
	case o.Legacy:
		return slices.Contains(legacyImageExtensions, getExtension(path))
	case o.Splits[name] == "skip" || o.Splits[getExtension(path)] == "skip":
		return false
	case slices.Contains(annotationNames, strings.ToLower(name)) || slices.Contains(annotationExtensions, getExtension(path)):
		return false
	}
	return inClass || slices.Contains(imageExtensions, getExtension(path))
}

func hasImages(p imageDirectory) bool { return p.files != nil }

func (o Options) walkImageDirectory(p imageDirectory, depth int) ([]imageDirectory, error) {
	directories, files, err := listDirectory(p.path)
	if err != nil {
		return nil, err
	} else if depth > maxDepth {
		return nil, fmt.Errorf("%s: directories are nested more than %d deep; check for a symbolic link cycle", p.path, maxDepth)
	}
	for _, f := range files {
		if o.isImageFile(f, p.names != nil) {
			p.files = append(p.files, f)
		}
	}
	directories = slices.DeleteFunc(directories, func(directory string) bool {
		role, isSplit := o.findSplit(filepath.Base(directory))
		return role == skipped || !isSplit && o.isCentral(directory)
	})
	splits, hasTrain := o.findSplitDirectories(directories)
	imageDirectories := []imageDirectory{p}
	for _, directory := range directories {
		role, isSplit := splits[directory]
		child := imageDirectory{path: directory, role: p.role, names: p.names, inSplit: p.inSplit || isSplit}
		if isSplit {
			child.role = role
		} else {
			child.names = append(slices.Clip(p.names), filepath.Base(directory))
		}
		found, err := o.walkImageDirectory(child, depth+1)
		if err != nil {
			return nil, err
		}
		if !isSplit && !o.Fitted && slices.ContainsFunc(found, hasImages) {
			if hasTrain {
				return nil, newUnknownSplitError(directory)
			}
			if o.ImageLayout == "" && o.resemblesSplit(child, slices.ContainsFunc(found[1:], hasImages)) {
				return nil, fmt.Errorf("%w; if it is a class or a client, set data.folders", newUnknownSplitError(directory))
			}
		}
		imageDirectories = append(imageDirectories, found...)
	}
	return imageDirectories, nil
}

// resemblesSplit reports whether the name of a directory suggests a split, as seg_test does. A name such as train or
// extra_large is a plausible class unless the directory has image subdirectories, and so is test_tube inside a split.
func (o Options) resemblesSplit(p imageDirectory, hasSubdirectories bool) bool {
	if _, isExact := o.findSplit(filepath.Base(p.path)); p.inSplit && !isExact {
		return false
	}
	name := o.parseFileName(p.path)
	return name.role != Train || hasSubdirectories && (name.hasSplit || name.ambiguous)
}

// findSplitDirectories returns the role of each split directory. A single split name among other names is not a split, unless
// Options.Splits lists it.
func (o Options) findSplitDirectories(directories []string) (splits map[string]Role, hasTrain bool) {
	splits = map[string]Role{}
	for _, directory := range directories {
		if role, ok := o.findSplit(filepath.Base(directory)); ok {
			splits[directory] = role
		}
	}
	if len(splits) == 1 && len(directories) > 1 {
		maps.DeleteFunc(splits, func(directory string, _ Role) bool { return o.Splits[filepath.Base(directory)] == "" })
	}
	return splits, slices.Contains(slices.Collect(maps.Values(splits)), Train)
}

// findClassLevel returns 1 if the top-level directories are clients, and 0 if they are classes. They can be clients only if
// all images are at a deeper level, and some name occurs under two of them.
func (o Options) findClassLevel(imageDirectories []imageDirectory) (int, error) {
	if o.ImageLayout != "" {
		return slices.Index(imageLayouts, o.ImageLayout), nil
	}
	parents, repeatedPath, areClasses := map[string]string{}, "", o.Fitted && !o.Legacy
	for _, p := range imageDirectories {
		if p.files != nil && len(p.names) < 2 {
			return 0, nil
		} else if len(p.names) >= 2 {
			if owner, seen := parents[p.names[1]]; seen && owner != p.names[0] {
				repeatedPath = p.path
			}
			parents[p.names[1]] = p.names[0]
			areClasses = areClasses && slices.Contains(o.ListedLabels, p.names[0]) && !slices.Contains(o.ListedLabels, p.names[1])
		}
	}
	switch {
	case areClasses:
	case repeatedPath != "" && o.Partitioned:
		return 0, fmt.Errorf("%s: either level of directories may name the classes; set data.folders: class for the top level, or client/class for the second", repeatedPath)
	case repeatedPath != "":
		o.Warnf("the directories are read as client/class; data.folders: class changes that")
		return 1, nil
	case len(parents) > 0:
		o.Warnf("the top-level directories are read as classes; data.folders: client/class changes that")
	}
	return 0, nil
}
