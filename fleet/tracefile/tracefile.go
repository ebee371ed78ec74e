// Package tracefile reads a device trace from a CSV file.
package tracefile

import (
	"context"
	"errors"
	"fmt"
	"slices"
	"strings"

	"github.com/starling/starling/fleet"
	"github.com/starling/starling/internal/format/reader"
)

// Read is a [fleet.TraceReader].
func Read(path string, columns []string, addRow func(fleet.TraceRow) error) error {
	return reader.ReadRecords(context.Background(), path, columns, checkHeader, func(r reader.Record) error { return addRow(r) })
}

// checkHeader allows unknown columns, unless one starts like a missing column and so may be a misspelling of it.
func checkHeader(missing, unknown []string) error {
	if slices.Contains(missing, "client") {
		return errors.New("there is no column client; start with a header such as client,speed")
	}
	for _, name := range missing {
		for _, other := range unknown {
			if strings.HasPrefix(strings.ToLower(other), name[:3]) {
				return fmt.Errorf("found the column %.40q, but none named %s; rename it to %[2]s, or remove it", other, name)
			}
		}
	}
	return nil
}
