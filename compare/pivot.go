package compare

import (
	"cmp"
	"errors"
	"fmt"
	"maps"
	"slices"
	"strings"

	"github.com/starling/starling/sweep"
)

// A pivot arranges rows by method and by the value of one key.
type pivot struct {
	key             string
	methods, values []string           // in the order of the rows
	rows            map[[2]string]*Row // by method and value
}

func (c *Comparison) resolvePivot() error {
	if c.Pivot == "" {
		return nil
	}
	if c.Target != nil || c.Baseline != "" {
		return errors.New("a pivot table shows only metrics, so a target or a baseline has no effect; remove it")
	}
	key, err := c.findPivotKey()
	if err != nil {
		return err
	}
	p := &pivot{key: key, rows: map[[2]string]*Row{}}
	for _, row := range c.Rows {
		method, value := row.splitName(key)
		if other := p.rows[[2]string{method, value}]; other != nil {
			return fmt.Errorf("%s and %s would share one cell of the pivot table; compare one of them", other.Name, row.Name)
		}
		p.rows[[2]string{method, value}] = row
		p.methods, p.values = appendNew(p.methods, method), appendNew(p.values, value)
	}
	c.pivot = p
	return nil
}

func appendNew(all []string, s string) []string {
	if slices.Contains(all, s) {
		return all
	}
	return append(all, s)
}

// findPivotKey returns the one key that ends in Options.Pivot, of those that a sweep varies or in which separate runs differ.
func (c *Comparison) findPivotKey() (string, error) {
	var keys []string
	for _, row := range c.Rows {
		for _, s := range row.varied {
			keys = appendNew(keys, s.Key)
		}
		for _, key := range slices.Sorted(maps.Keys(row.Settings())) {
			if row.standalone && key != "seed" && row.Settings()[key] != c.Rows[0].Settings()[key] {
				keys = appendNew(keys, key)
			}
		}
	}
	matches := filter(keys, func(key string) bool { return strings.HasSuffix("."+key, "."+c.Pivot) })
	switch {
	case keys == nil:
		return "", errors.New("a pivot table needs a key that the runs vary, and they vary none")
	case len(matches) != 1:
		return "", fmt.Errorf("the pivot %q must name one key that the runs vary: %s", c.Pivot, strings.Join(keys, ", "))
	}
	return matches[0], nil
}

// splitName returns the row's name without a key, and its value of that key.
func (row *Row) splitName(key string) (method, value string) {
	rest := *row
	rest.varied = filter(row.varied, func(s sweep.Setting) bool { return s.Key != key })
	rest.standalone, value = false, cmp.Or(row.Settings()[key], placeholder)
	if i := slices.IndexFunc(row.varied, func(s sweep.Setting) bool { return s.Key == key }); i >= 0 {
		value = row.varied[i].Value
	}
	return rest.formatName(0), value
}

func (c *Comparison) newPivotColumns() []Column {
	p := c.pivot
	columns := []Column{{Key: "name", Title: "Method"}}
	for _, method := range p.methods {
		columns[0].Cells = append(columns[0].Cells, newTextCell(method))
	}
	for _, metric := range c.Metrics {
		cells := c.newMetricColumn(metric).Cells
		for _, value := range p.values {
			setting := sweep.Setting{Key: p.key, Value: value}
			column := Column{Key: metric + " " + setting.String(), Title: abbreviateSetting(setting), Numeric: true}
			if len(c.Metrics) > 1 {
				column.Title = Title(metric) + ", " + column.Title
			}
			var rows []*Row
			for _, method := range p.methods {
				row, cell := p.rows[[2]string{method, value}], newTextCell(placeholder)
				if row != nil {
					cell = cells[slices.Index(c.Rows, row)]
				}
				rows, column.Cells = append(rows, row), append(column.Cells, cell)
			}
			markBest(metric, rows, column.Cells, func(_, _ *Row) bool { return true })
			columns = append(columns, column)
		}
	}
	return columns
}
