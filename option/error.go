package option

import (
	"errors"
	"fmt"
	"slices"
	"strconv"
	"strings"
	"unicode"
	"unicode/utf8"
)

// An Error reports an invalid value of one option.
type Error struct {
	Key   string // dotted, as in train.optimizer.lr or sampling.cohorts[2]
	Msg   string // the found and the expected value
	Where string // the file and line, once [Document.Locate] has seen the error

	cause error
}

func (e *Error) Error() string {
	key := e.Key
	if strings.ContainsFunc(key, func(r rune) bool { return !unicode.IsPrint(r) }) {
		key = strconv.Quote(key) // escapes invisible characters
	}
	location := slices.DeleteFunc([]string{e.Where, key}, func(part string) bool { return part == "" })
	return strings.Join(append(location, e.Msg), ": ")
}

// Unwrap returns the error that [Errorf] or [Under] wrapped.
func (e *Error) Unwrap() error { return e.cause }

// Errorf returns an [*Error] about key.
func Errorf(key, format string, args ...any) error {
	cause := fmt.Errorf(format, args...)
	return &Error{Key: key, Msg: cause.Error(), cause: cause}
}

// Under returns err as an [*Error] whose key is nested in section. It returns nil for nil.
func Under(section string, err error) error {
	if err == nil {
		return nil
	}
	e, ok := errors.AsType[*Error](err)
	if !ok {
		return Errorf(section, "%w", err)
	}
	if isWithin(e.Key, section) {
		return err
	}
	return &Error{Key: joinKey(section, e.Key), Msg: e.Msg, Where: e.Where, cause: e.cause}
}

func joinKey(section, key string) string {
	if section == "" || key == "" || key[0] == '[' {
		return section + key
	}
	return section + "." + key
}

func indexKey(key string, i int) string { return fmt.Sprintf("%s[%d]", key, i) }

// isWithin reports whether key is section or is nested in it.
func isWithin(key, section string) bool {
	rest, ok := strings.CutPrefix(key, section)
	return ok && (section == "" || rest == "" || rest[0] == '.' || rest[0] == '[')
}

// truncate shortens user input for a message.
func truncate(s string) string {
	const maxLength = 60
	if utf8.RuneCountInString(s) <= maxLength {
		return s
	}
	return fmt.Sprintf("%.*s…", maxLength, s)
}
