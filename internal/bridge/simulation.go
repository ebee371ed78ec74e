package bridge

import (
	"encoding/json"
	"fmt"

	"github.com/starling/starling/fl"
	"github.com/starling/starling/internal/storage/rundir"
	"github.com/starling/starling/nn"
)

// openSimulation opens a new simulation, or with a directory the one at that run's checkpoint. It returns the clients'
// ids, the completed rounds and the total.
func (s *session) openSimulation(r request) packet {
	if arguments := decodeBody[experimentArguments](r.packet); arguments.Resume {
		s.checkProgram(arguments.Directory)
		e := s.decodeExperiment(arguments, arguments.Directory)
		s.sim = must(e.OpenCheckpoint(r.ctx, arguments.Directory, s.newOptions(r.ctx, arguments)))
	} else {
		s.openWithoutDirectory(r, func(sim *fl.Sim) { s.sim = sim })
	}
	return newPacket("", map[string]any{"client_ids": listClientIDs(s.sim.Clients()), "round": s.sim.Totals().Rounds, "rounds": s.sim.Config().Rounds}, nil)
}

func listClientIDs(roster *fl.Roster) []string {
	ids := make([]string, roster.Len())
	for i := range ids {
		ids[i] = roster.Name(fl.ID(i))
	}
	return ids
}

// runRound trains the given clients. If the body is null, it samples them, and evaluates if that is due.
func (s *session) runRound(r request) packet {
	clientIDs := decodeBody[[]string](r.packet)
	if clientIDs == nil {
		return newPacket("", flattenResult(must(s.sim.Next(r.ctx))), nil)
	}
	_, err := s.sim.Clients().Cohort(clientIDs)
	panicOnError(wrapInput(err))
	return newPacket("", flattenResult(must(s.sim.Round(r.ctx, clientIDs...))), nil)
}

// evaluateModel evaluates the given model, or if the body is null the simulation's.
func (s *session) evaluateModel(r request) packet {
	specs := decodeBody[[]tensorSpec](r.packet)
	if specs == nil {
		return newPacket("", flattenResult(must(s.sim.Evaluate(r.ctx))), nil)
	}
	global := s.sim.Shared()
	model := s.decodeModel(specs, r.blobs, global)
	if missing := global.Without(model); !missing.Empty() {
		panic(wrapInput(fmt.Errorf("the state_dict lacks the tensors %v", missing)))
	}
	return newPacket("", flattenResult(must(s.sim.EvaluateModel(r.ctx, model))), nil)
}

func (s *session) decodeModel(specs []tensorSpec, blobs blobList, like nn.Weights) nn.Weights {
	model, err := decodeStateDict(specs, blobs, s.sim.Network(), like)
	if unknown := model.Without(like); err == nil && !like.Empty() && !unknown.Empty() {
		err = fmt.Errorf("the model has no tensors %v", unknown)
	}
	panicOnError(wrapInput(err))
	return model
}

// getModel returns the given client's model, or if the body is null the global model.
func (s *session) getModel(r request) packet {
	var model nn.Weights
	net := s.sim.Network()
	if clientID := decodeBody[*string](r.packet); clientID == nil {
		model = s.sim.Shared()
	} else {
		var err error
		model, err = s.sim.Personal(r.ctx, *clientID)
		panicOnError(wrapInput(err))
		net = must(s.sim.FindModel(*clientID)).Net
	}
	if model.Empty() {
		panic(wrapInput(fmt.Errorf("the algorithm has no global model; name a client, such as %q", s.sim.Clients().Name(0))))
	}
	var blobs blobList
	specs := encodeTensors(net.StateDict.Expand(model), &blobs)
	return newPacket("", specs, blobs)
}

// getModelName returns the key of the given client's model in the models section, or "".
func (s *session) getModelName(r request) packet {
	model, err := s.sim.FindModel(decodeBody[string](r.packet))
	panicOnError(wrapInput(err))
	return newPacket("", model.Name, nil)
}

func (s *session) setModel(r request) packet {
	panicOnError(wrapInput(s.sim.SetShared(s.decodeModel(decodeBody[[]tensorSpec](r.packet), r.blobs, s.sim.Shared()))))
	return packet{}
}

// describeSimulation returns the settings and input hashes that a checkpoint's simulation must share with this one.
func (s *session) describeSimulation() rundir.Settings {
	settings := must(rundir.MarshalSettings(s.experiment))
	for _, key := range append(settings.ListPathKeys(), "rounds") {
		delete(settings, key)
	}
	inputs := must(s.experiment.ComputeFingerprint(s.sim)).Inputs
	settings["the data's hash"], settings["the model's hash"] = inputs.Data, inputs.Network+inputs.Init+inputs.Models
	return settings
}

func (s *session) saveCheckpoint(r request) packet {
	panicOnError(s.sim.Checkpoint(decodeBody[string](r.packet), must(json.Marshal(s.describeSimulation()))))
	return packet{}
}

// loadCheckpoint restores the simulation, and returns its completed rounds. After an error it is unusable.
func (s *session) loadCheckpoint(r request) packet {
	directory := decodeBody[string](r.packet)
	extra, err := s.sim.Restore(directory)
	panicOnError(wrapInput(err))
	var stored rundir.Settings
	if json.Unmarshal(extra, &stored) != nil {
		panic(wrapInput(fmt.Errorf("%s was not written by save_checkpoint; continue a run with resume=True", directory)))
	}
	if change := rundir.DescribeChange(stored, s.describeSimulation()); change != "" {
		panic(wrapInput(fmt.Errorf("the experiment has changed since the checkpoint in %s: %s", directory, change)))
	}
	return newPacket("", s.sim.Totals().Rounds, nil)
}
