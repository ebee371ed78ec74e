package bridge

import (
	"github.com/starling/starling/option"
	"github.com/starling/starling/sweep"
)

// parseSections returns the experiment file, which in a request about a sweep has a sweep section.
func (a experimentArguments) parseSections() *option.Document {
	doc, err := option.Parse(documentName, []byte(a.Sections))
	return must(doc, wrapInput(err))
}

// runSweep runs a sweep that holds no Python object, as the command line does.
func (s *session) runSweep(r request) packet {
	arguments := decodeBody[experimentArguments](r.packet)
	options := sweep.Options{
		Workers: arguments.Workers,
		Note:    func(text string) { s.emit(r.ctx, "note", text) },
	}
	if arguments.EmitsRounds {
		options.Progress = func(p sweep.Progress) { s.emit(r.ctx, "progress", []int{p.Ended, p.Trials}) }
	}
	trials := must(sweep.Decode(documentName, arguments.parseSections(), sweep.Overrides{}))
	must(trials.Run(r.ctx, arguments.Directory, options))
	return packet{}
}

// expandSweep returns the trials of a sweep that holds Python objects. Python runs each one in a session of its own.
func (s *session) expandSweep(r request) packet {
	var trials []map[string]any
	for _, t := range must(sweep.Expand(decodeBody[experimentArguments](r.packet).parseSections())).Trials {
		trials = append(trials, map[string]any{"directory": t.Directory, "seed": t.Seed, "is_tuned": t.Tune != nil, "sections": t.Document()})
	}
	return newPacket("", trials, nil)
}

// checkTrial rejects the session's simulation if a sweep cannot select among it and the other tuned trials.
func (s *session) checkTrial(r request) packet {
	arguments := decodeBody[struct {
		experimentArguments
		Index int `json:"index"`
	}](r.packet)
	trials := must(sweep.Expand(arguments.parseSections()))
	panicOnError(wrapInput(trials.CheckSelection(r.ctx, arguments.Index, s.experiment, s.sim)))
	return packet{}
}

// writeSweep makes a directory that of a sweep whose trials Python runs.
func (s *session) writeSweep(r request) packet {
	arguments := decodeBody[experimentArguments](r.packet)
	panicOnError(wrapInput(must(sweep.Expand(arguments.parseSections())).WriteManifest(arguments.Directory)))
	return packet{}
}
