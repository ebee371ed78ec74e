package fl_test

import (
	"errors"
	"testing"

	"github.com/starling/starling/optim"
	"github.com/starling/starling/option"
)

func TestExtensionNeedsScheduleLength(t *testing.T) {
	for _, schedule := range []optim.Cosine{{}, {Rounds: 2}} {
		config, directory := newBiasConfig([]float64{8}), t.TempDir()
		config.Rounds, config.Train.Schedule = 2, schedule
		sim, _ := runToCompletion(t, config)
		assertClose(t, "the bias after rates of 1/4 and 1/8", bias(sim.Shared()), 5)
		if err := sim.Checkpoint(directory, nil); err != nil {
			t.Fatal(err)
		}
		must(openSim(t, config).Restore(directory))

		_, roundErr := sim.Round(t.Context(), "a")
		config.Rounds = 10
		_, restoreErr := openSim(t, config).Restore(directory)
		for _, err := range []error{roundErr, restoreErr} {
			if e, ok := errors.AsType[*option.Error](err); schedule.Rounds == 0 && (!ok || e.Key != "train.schedule") || schedule.Rounds > 0 && err != nil {
				t.Errorf("extending under %+v returned %v", schedule, err)
			}
		}
	}
}
