package cli

import (
	"context"
	"crypto/rand"
	"errors"
	"fmt"
	"io"
	"net"
	"net/http"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/spf13/cobra"

	"github.com/starling/starling"
	"github.com/starling/starling/compare"
	"github.com/starling/starling/internal/storage/atomicfile"
	"github.com/starling/starling/report"
)

func reportCommand() *cobra.Command {
	var (
		file, directory string
		figureOptions   report.FigureOptions
		watch           bool
		port            = &positiveInt{limit: 65535}
	)
	cmd := &cobra.Command{
		Use:   "report DIR... -o FILE.html",
		Short: "Plot runs or sweeps, as one offline page or as figures for a paper",
		Long: `Plot runs or sweeps: learning curves, per-client metrics, the partition and the comparison table.

The page is one file that needs no network access. A name that ends in .svg, .pdf or .png gives one of its figures instead.`,
		Example: `  starling report runs/methods -o methods.html
  starling report runs/methods -o accuracy.pdf --against bytes
  starling report runs/methods --figures figures/
  starling report runs/first --watch`,
		ValidArgsFunction: completeDirectory,
	}
	flags := cmd.Flags()
	flags.StringVarP(&file, "output", "o", "", "the `file` to write: .html, or for one figure .svg, .pdf or .png")
	flags.StringVar(&figureOptions.Figure, "figure", "", "the `name` of that figure, as the page shows it (default: the first)")
	flags.StringVar(&directory, "figures", "", "write every figure into this `directory`, as SVG and PDF")
	flags.StringVar(&figureOptions.Against, "against", "", "the `axis` of the curves in those files: round, time or bytes (default: round)")
	flags.BoolVar(&figureOptions.NoBands, "no-bands", false, "draw only the means in those files")
	flags.BoolVar(&watch, "watch", false, "serve the page on localhost, and update it as the runs progress")
	flags.Var(port, "port", "the port for --watch (default: a free one)")
	cmd.MarkFlagsMutuallyExclusive("watch", "output")
	cmd.MarkFlagsMutuallyExclusive("watch", "figures")
	options := addComparisonFlags(cmd)
	cmd.Args = cobra.MatchAll(requireDirectories, func(*cobra.Command, []string) error {
		isImage := file != "" && formatOf(file) != "html"
		switch {
		case file == "" && directory == "" && !watch:
			return errors.New("report needs -o FILE.html, --figures DIR or --watch")
		case figureOptions.Figure != "" && !isImage:
			return errors.New("--figure needs -o with a name that ends in .svg, .pdf or .png")
		case (figureOptions.Against != "" || figureOptions.NoBands) && !isImage && directory == "":
			return errors.New("--against and --no-bands are for figures in files; the page has its own switches")
		case port.value != 0 && !watch:
			return errors.New("--port needs --watch")
		}
		return checkReportName(file)
	})
	cmd.RunE = newAction(func(cmd *cobra.Command, dirs []string, _ *display) error {
		if watch {
			return serveReport(cmd, dirs, options(), port.value)
		}
		r, err := report.Read(dirs, options())
		if err == nil && file != "" {
			err = writeReport(r, file, figureOptions)
		}
		if err == nil && directory != "" {
			err = writeFigures(r, directory, figureOptions)
		}
		return err
	})
	return cmd
}

func formatOf(file string) string {
	return strings.ToLower(strings.TrimPrefix(filepath.Ext(file), "."))
}

func checkReportName(file string) error {
	if file != "" && !slices.Contains([]string{"html", "svg", "pdf", "png"}, formatOf(file)) {
		return fmt.Errorf("cannot write %s: the name must end in .html, .svg, .pdf or .png", file)
	}
	return nil
}

func writeReport(r *report.Report, file string, d report.FigureOptions) error {
	if d.Format = formatOf(file); d.Format == "png" { // the one format that can also be a run's input
		var runDirectories []string
		for _, row := range r.Rows {
			if row.Runs != nil {
				runDirectories = append(runDirectories, row.Runs[0].Dir)
			}
		}
		if err := starling.CheckOutput(file, runDirectories...); err != nil {
			return err
		}
	}
	if err := os.MkdirAll(filepath.Dir(file), 0o777); err != nil {
		return err
	}
	mode := atomicfile.GetMode(r.IsPrivate())
	if d.Format == "html" {
		return mode.Write(file, r.WriteHTML)
	}
	return mode.Write(file, func(w io.Writer) error { return r.WriteFigure(w, d) })
}

func writeFigures(r *report.Report, directory string, d report.FigureOptions) error {
	if r.Figures() == nil {
		return &starling.InputError{Err: errors.New("no round has been evaluated yet, so there is nothing to draw")}
	}
	for _, d.Figure = range r.Figures() {
		for _, ext := range []string{".svg", ".pdf"} {
			if err := writeReport(r, filepath.Join(directory, atomicfile.SanitizeName(d.Figure)+ext), d); err != nil {
				return err
			}
		}
	}
	return nil
}

// serveReport serves until it is interrupted, which is not an error.
func serveReport(cmd *cobra.Command, dirs []string, o compare.Options, port int) error {
	handler, err := report.Watch(dirs, o)
	if err != nil {
		return err
	}
	comparison, err := compare.Read(dirs, o)
	if err != nil {
		return err
	}
	prefix := ""
	if comparison.IsPrivate() { // every user of the machine can reach the port
		prefix = "/" + rand.Text()
		handler = http.StripPrefix(prefix, handler)
	}
	listener, err := net.Listen("tcp", fmt.Sprint("127.0.0.1:", port))
	if err != nil {
		return &starling.InputError{Err: err}
	}
	server := &http.Server{Handler: handler, ReadHeaderTimeout: 10 * time.Second}
	context.AfterFunc(cmd.Context(), func() { _ = server.Close() })
	fmt.Fprintf(cmd.OutOrStdout(), "http://%s%s/\n", listener.Addr(), prefix)
	fmt.Fprintln(cmd.ErrOrStderr(), "Open that page to watch the runs. Ctrl-C stops the server.")
	if err := server.Serve(listener); !errors.Is(err, http.ErrServerClosed) {
		return err
	}
	return nil
}
