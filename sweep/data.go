package sweep

import (
	"cmp"
	"context"
	"reflect"
	"slices"
	"sync"

	"github.com/starling/starling/data"
	"github.com/starling/starling/option"
)

// A datasetCache holds the last loaded dataset. One entry suffices, since trials that share a dataset are consecutive.
type datasetCache struct {
	mu      sync.Mutex
	config  data.Config
	request data.Request
	data    *data.Dataset
}

func (s *datasetCache) load(ctx context.Context, c data.Config, req data.Request) (*data.Dataset, error) {
	request := req
	request.Download, request.Note = nil, nil
	if c.Seed != nil {
		request.Seed = *c.Seed
	}
	s.mu.Lock()
	defer s.mu.Unlock()
	if s.data == nil || !reflect.DeepEqual(s.config, c) || !reflect.DeepEqual(s.request, request) {
		s.data = nil // lets the garbage collector free it during the load
		d, err := data.Load(ctx, c, req)
		if err != nil {
			return nil, err
		}
		s.config, s.request, s.data = c, request, d
	}
	return s.data, nil
}

// sortByDataset orders trials so that those with the same data are consecutive. The seed is the primary key, so that an
// interrupted sweep has results for all settings as early as possible.
func sortByDataset(trials []Trial) []*Trial {
	ordered, keys := make([]*Trial, len(trials)), map[*Trial]string{}
	for i := range trials {
		section, _ := option.Marshal(trials[i].experiment.Data) // it was decoded from a file, so it can be encoded
		ordered[i], keys[&trials[i]] = &trials[i], string(section)
	}
	slices.SortStableFunc(ordered, func(a, b *Trial) int { return cmp.Or(cmp.Compare(a.Seed, b.Seed), cmp.Compare(keys[a], keys[b])) })
	return ordered
}
