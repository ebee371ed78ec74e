package pretrained

import (
	"encoding/json"
	"fmt"
	"io"
	"os"
	"reflect"
)

// settings are the members of a JSON object. Reading them records the first error, which names the file and the key.
type settings struct {
	path   string
	prefix string // of the keys of a nested object
	values map[string]any
	err    *error
}

func readSettings(path string) (settings, error) {
	const maxBytes = 16 << 20
	s := settings{path: path, err: new(error)}
	text, err := readLimited(path, maxBytes)
	if err != nil {
		return s, err
	}
	if err := json.Unmarshal(text, &s.values); err != nil {
		return s, fmt.Errorf("%s: %w", path, err)
	}
	return s, nil
}

func readLimited(path string, maxBytes int) ([]byte, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	defer file.Close()
	contents, err := io.ReadAll(io.LimitReader(file, int64(maxBytes)+1))
	if len(contents) > maxBytes {
		return nil, fmt.Errorf("%s is over the limit of %d bytes", path, maxBytes)
	}
	return contents, err
}

// reject records an error about the value of key.
func (s settings) reject(key, format string, args ...any) {
	if *s.err == nil {
		value, _ := json.Marshal(s.values[key]) // it was decoded from JSON
		*s.err = fmt.Errorf("%s: %s%s is %.100s; %s", s.path, s.prefix, key, value, fmt.Sprintf(format, args...))
	}
}

// getSetting returns the value of key, or fallback if that is absent or null.
func getSetting[T any](s settings, key string, fallback T) T {
	if s.values[key] == nil {
		return fallback
	}
	var value T
	if encoded, _ := json.Marshal(s.values[key]); json.Unmarshal(encoded, &value) != nil {
		s.reject(key, "expected the type %T", value)
		return fallback
	}
	return value
}

// getList returns the value of key, which is a list or a single element.
func getList[T any](s settings, key string, fallback ...T) []T {
	if _, isList := s.values[key].([]any); isList || s.values[key] == nil {
		return getSetting(s, key, fallback)
	}
	return []T{getSetting(s, key, *new(T))}
}

func (s settings) getObject(key string) settings {
	return settings{s.path, s.prefix + key + ".", getSetting(s, key, map[string]any{}), s.err}
}

const maxSize = 1 << 24 // of an axis, so that each index is exact in float32

func (s settings) getSize(key string, fallback int) int {
	size := getSetting(s, key, fallback)
	if size < 1 || size > maxSize {
		s.reject(key, "expected an integer from 1 to %d", maxSize)
		return 1
	}
	return size
}

// getImageSize returns a height and a width, which may be given as one number.
func (s settings) getImageSize(key string, fallback int) [2]int {
	const maxLength = 1 << 12
	size := getList(s, key, fallback)
	if last := len(size) - 1; last == 0 || last == 1 {
		if min(size[0], size[last]) >= 1 && max(size[0], size[last]) <= maxLength {
			return [2]int{size[0], size[last]}
		}
	}
	s.reject(key, "expected one or two integers from 1 to %d", maxLength)
	return [2]int{1, 1}
}

func (s settings) getRate(key string, fallback float64) float64 {
	rate := getSetting(s, key, fallback)
	if rate < 0 || rate >= 1 {
		s.reject(key, "expected a number that is at least 0 and below 1")
	}
	return rate
}

func (s settings) getPositive(key string, fallback float64) float64 {
	x := getSetting(s, key, fallback)
	if x <= 0 {
		s.reject(key, "expected a positive number")
	}
	return x
}

// require rejects any value of key but null and supported, which is a bool, a float64 or a string.
func (s settings) require(key string, supported any) {
	if value := s.values[key]; value != nil && value != supported {
		s.reject(key, "only %v is supported", supported)
	}
}

// requireUnset rejects the keys whose value is not null, false, 0 or empty.
func (s settings) requireUnset(keys ...string) {
	for _, key := range keys {
		value := reflect.ValueOf(s.values[key])
		isContainer := value.Kind() == reflect.Map || value.Kind() == reflect.Slice
		if isContainer && value.Len() > 0 || !isContainer && value.IsValid() && !value.IsZero() {
			s.reject(key, "this setting is not supported")
		}
	}
}
