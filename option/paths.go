package option

import (
	"os"
	"path/filepath"
	"reflect"
	"slices"
	"strings"
)

// ListPaths returns the distinct values of the options in v that have a path tag, sorted.
func ListPaths(v any) []string {
	paths := appendPaths(nil, reflect.ValueOf(v), false)
	slices.Sort(paths)
	return slices.Compact(paths)
}

// IsPath reports whether text is a path rather than a name: it is absolute, starts with a dot or a tilde, ends with a
// slash, or exists in directory.
func IsPath(text, directory string) bool {
	_, err := os.Stat(filepath.Join(directory, text))
	return err == nil || filepath.IsAbs(text) || strings.IndexAny(text, ".~") == 0 || strings.HasSuffix(filepath.ToSlash(text), "/")
}

func appendPaths(paths []string, v reflect.Value, isPath bool) []string {
	switch v.Kind() {
	case reflect.String:
		if isPath && v.String() != "" {
			paths = append(paths, v.String())
		}
	case reflect.Pointer, reflect.Interface:
		paths = appendPaths(paths, v.Elem(), isPath)
	case reflect.Struct:
		for _, f := range fieldsOf(v.Type()) {
			field := v.FieldByIndex(f.index)
			paths = appendPaths(paths, field, f.path && (!f.mayBeName || IsPath(field.String(), "")))
		}
	case reflect.Slice, reflect.Array, reflect.Map:
		for _, element := range v.Seq2() {
			paths = appendPaths(paths, element, isPath)
		}
	}
	return paths
}

// Relocate makes decoding replace each path of the file, once it is absolute, by what relocate returns for it.
// The paths of overrides are unchanged.
func (d *Document) Relocate(relocate func(path string) string) {
	file := d.root.from
	plain := *file
	file.locate = func(key, path string) (string, error) {
		path, err := plain.resolve(key, path)
		if err != nil {
			return "", err
		}
		return relocate(path), nil
	}
}
