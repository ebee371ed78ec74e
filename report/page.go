package report

import (
	"cmp"
	"embed"
	"html/template"
	"io"
	"maps"
	"slices"
	"strings"
	"sync"

	"github.com/starling/starling/compare"
	"github.com/starling/starling/internal/storage/rundir"
)

// web/uplot holds uPlot 1.6.32, unchanged from its npm package.
//
//go:embed web
var web embed.FS

var pageTemplate = sync.OnceValue(func() *template.Template {
	asset := func(name string) string {
		text, _ := web.ReadFile("web/" + name) // embedded, and named only by the template
		return string(text)
	}
	return template.Must(template.New("page.html").Funcs(template.FuncMap{
		"text":   asset,
		"css":    func(name string) template.CSS { return template.CSS(asset(name)) },
		"js":     func(name string) template.JS { return template.JS(asset(name)) },
		"finite": isFinite,
	}).ParseFS(web, "web/page.html"))
})

// A page is the data of the template web/page.html.
type page struct {
	Title    string
	Live     bool // the page polls a server for updates
	Results  table
	Notes    []string
	Sections []section
	Band     string // what the bands show

	Differences table
	Common      table

	Data struct { // for the scripts
		Rows    []legendEntry `json:"rows"`
		Figures []*figure     `json:"figures"`
	}
}

type legendEntry struct {
	Name string `json:"name"`
	lineStyle
}

type table struct {
	ID      string
	Columns []compare.Column
}

// Lines returns the cells by row.
func (t table) Lines() [][]compare.Cell {
	lines := make([][]compare.Cell, len(t.Columns[0].Cells))
	for _, col := range t.Columns {
		for i, cell := range col.Cells {
			lines[i] = append(lines[i], cell)
		}
	}
	return lines
}

func (r *Report) writePage(w io.Writer, live bool) error {
	results := r.Table()
	p := page{Title: r.title, Live: live, Results: table{"results", results.VisibleColumns()}, Notes: results.Notes, Sections: r.sections}
	if p.Band = "95% confidence intervals"; r.StandardDeviation {
		p.Band = "one standard deviation"
	}
	p.Differences, p.Common = r.newSettingsTables()
	p.Data.Figures = r.figures()
	for i, row := range r.Rows {
		p.Data.Rows = append(p.Data.Rows, legendEntry{row.Name, getLineStyle(i)})
	}
	return pageTemplate().Execute(w, p)
}

// newSettingsTables returns the settings on which the rows differ, and the rest. A table with no rows has no columns.
func (r *Report) newSettingsTables() (differences, common table) {
	var all []rundir.Settings
	names := compare.Column{Title: "Method"}
	for _, row := range r.Rows {
		if settings := maps.Clone(row.Settings()); settings != nil {
			var seeds []string
			for _, run := range row.Runs {
				seeds = append(seeds, run.Settings["seed"])
			}
			for key := range settings { // a path is shown as its content hash, which is independent of its location
				settings[key] = row.DescribeSetting(key)
			}
			settings["seed"] = strings.Join(seeds, ", ")
			all, names.Cells = append(all, settings), append(names.Cells, compare.Cell{Text: row.Name})
		}
	}
	if all == nil {
		return table{}, table{}
	}
	differing := rundir.ListDifferingKeys(all...)
	if differing != nil {
		differences = table{"differences", []compare.Column{names}}
	}
	bySection := map[string][]string{}
	for _, key := range differing {
		section, _, _ := strings.Cut(key, ".")
		bySection[section] = append(bySection[section], key)
	}
	for _, section := range slices.Sorted(maps.Keys(bySection)) {
		differences.Columns = append(differences.Columns, columnOf(all, section, bySection[section]))
	}
	keys, values := compare.Column{Title: "Key"}, compare.Column{Title: "Value"}
	for _, key := range slices.Sorted(maps.Keys(all[0])) {
		if !slices.Contains(differing, key) {
			keys.Cells, values.Cells = append(keys.Cells, compare.Cell{Text: key}), append(values.Cells, compare.Cell{Text: all[0][key]})
		}
	}
	return differences, table{"common", []compare.Column{keys, values}}
}

// columnOf shows the keys that differ within a section: one by its value, and several as a list.
func columnOf(all []rundir.Settings, section string, keys []string) compare.Column {
	col := compare.Column{Title: section}
	if len(keys) == 1 {
		col.Title = keys[0]
	}
	for _, settings := range all {
		var parts []string
		for _, key := range keys {
			switch value, ok := settings[key]; {
			case !ok:
			case len(keys) == 1 || key == section+".name":
				parts = slices.Insert(parts, 0, value)
			default:
				parts = append(parts, strings.TrimPrefix(key, section+".")+"="+value)
			}
		}
		col.Cells = append(col.Cells, compare.Cell{Text: cmp.Or(strings.Join(parts, ", "), "–")})
	}
	return col
}
