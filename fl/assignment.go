package fl

import (
	"math"
	"slices"
	"strconv"

	"github.com/starling/starling/option"
)

const (
	unassigned     = -1
	shareTolerance = 0.0101 // of the sum of the shares, so that three can be 0.33
)

// assignModels gives each client, held out or not, the model that lists it, or else one by share.
func (s *spec) assignModels() error {
	s.modelIndices = slices.Repeat([]int32{unassigned}, s.roster.all.Len())
	var shares []float64
	for index, m := range s.models {
		entry, key := s.config.Models[m.name], "models."+m.name+".clients"
		for _, name := range entry.Clients {
			id, err := s.roster.Find(name)
			if err != nil {
				return option.Under(key, err)
			}
			if s.modelIndices[id] != unassigned {
				return option.Errorf(key, "client %q already has the model %s; list it once", name, s.getModelName(id))
			}
			s.modelIndices[id] = int32(index)
		}
		m.clientCount, shares = len(entry.Clients), append(shares, entry.Share)
	}
	if err := s.assignByShare(shares); err != nil {
		return err
	}
	_, isSample := s.config.Data.Clients.(samplePopulation)
	for _, m := range s.models {
		if m.clientCount == 0 && !isSample {
			return option.Errorf("models."+m.name, "no client has this model; give it clients, or a share that amounts to at least one")
		}
	}
	return nil
}

// assignByShare shuffles the clients that have no model, and cuts them at the rounded cumulative shares.
func (s *spec) assignByShare(shares []float64) error {
	remaining := slices.DeleteFunc(idRange(0, len(s.modelIndices)), func(id ID) bool { return s.modelIndices[id] != unassigned })
	var total, cumulative float64
	for _, share := range shares {
		total += share
	}
	switch {
	case total == 0 && len(remaining) == 0:
		return nil
	case total == 0:
		return option.Errorf("models", "client %q has no model (%d of the %d clients have none); list it under a model's clients, or give the models shares",
			s.roster.Name(remaining[0]), len(remaining), len(s.modelIndices))
	case len(remaining) == 0:
		return option.Errorf("models", "share has no effect, since every client is listed; remove it")
	case total < 1-shareTolerance:
		return option.Errorf("models", "the shares add up to %.4g, so some of the %d unlisted clients have no model; make them add up to 1", total, len(remaining))
	case total > 1+shareTolerance:
		return option.Errorf("models", "the shares add up to %.4g; make them add up to 1", total)
	case s.roster.private:
		return option.Errorf("models", "under share, one client's presence changes the others' models, which the privacy bound does not cover; list each model's clients")
	}
	s.key.Stream("models").Shuffle(len(remaining), func(i, j int) { remaining[i], remaining[j] = remaining[j], remaining[i] })
	from := 0
	for index, share := range shares {
		cumulative += share
		to := int(math.Round(cumulative / total * float64(len(remaining))))
		for _, id := range remaining[from:to] {
			s.modelIndices[id] = int32(index)
		}
		s.models[index].clientCount += to - from
		from = to
	}
	return nil
}

// sampleModels returns [Config.Models] for a [samplePopulation] of clientCount clients, in the run's proportions.
func (s *spec) sampleModels(clientCount int) map[string]NamedModel {
	entries, from, cumulative := map[string]NamedModel{}, 0, 0
	for _, m := range s.models {
		entry := s.config.Models[m.name]
		entry.Clients, entry.Share = nil, 0
		for cumulative += m.clientCount; (2*from+1)*s.roster.all.Len() <= 2*cumulative*clientCount; from++ {
			entry.Clients = append(entry.Clients, strconv.Itoa(from))
		}
		entries[m.name] = entry
	}
	return entries
}
