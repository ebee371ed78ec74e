package cli

import (
	"errors"

	"github.com/spf13/cobra"

	"github.com/starling/starling"
)

func exportCommand() *cobra.Command {
	var file string
	cmd := &cobra.Command{
		Use:   "export DIR -o FILE",
		Short: "Export a run's global model, or a personalized model",
		Long: `Export a run's global model, or the personalized model of one client.

FILE.safetensors has the names and layouts of a PyTorch state_dict.
FILE.onnx is the whole network, for any batch size.
For a pretrained model, any other name is a new directory that from_pretrained opens:
a PEFT adapter with LoRA, and otherwise the whole model.`,
		Example: `  starling export runs/first -o global.onnx
  starling export runs/first --client c3 -o c3.safetensors
  starling export runs/lora -o adapter`,
		Args:              requireArgs(1, "DIR"),
		ValidArgsFunction: completeDirectory,
	}
	cmd.Flags().StringVarP(&file, "output", "o", "", "the `file` or directory to write")
	_ = cmd.MarkFlagRequired("output")
	cmd.RunE = newModelAction(cmd, func(args []string, pick starling.Pick, o starling.Options) error {
		return starling.Export(cmd.Context(), args[0], pick, file, o)
	})
	return cmd
}

func predictCommand() *cobra.Command {
	cmd := &cobra.Command{
		Use:   "predict DIR DATA",
		Short: "Apply a run's model to new examples",
		Long: `Apply a run's global model, or a client's personalized model, to the examples in a file or directory.

They are read and preprocessed like the training data, and need no labels.
The predictions and probabilities are written to standard output, as CSV.
A pretrained language model continues each prompt greedily.`,
		Example: `  starling predict runs/first new.csv > predictions.csv
  starling predict runs/first photos/ --client c3`,
		Args: func(_ *cobra.Command, args []string) error {
			if len(args) != 2 {
				return errors.New("predict needs the DIR of a run, and then the DATA to predict")
			}
			return nil
		},
	}
	maxNewTokens := cmd.Flags().Int("max-new-tokens", starling.DefaultMaxNewTokens, "the maximum `count` of tokens that a language model generates for a prompt")
	cmd.RunE = newModelAction(cmd, func(args []string, pick starling.Pick, o starling.Options) error {
		if cmd.Flags().Changed("max-new-tokens") {
			return starling.Generate(cmd.Context(), args[0], pick, args[1], *maxNewTokens, cmd.OutOrStdout(), o)
		}
		return starling.Predict(cmd.Context(), args[0], pick, args[1], cmd.OutOrStdout(), o)
	})
	return cmd
}

// newModelAction adds the flags that select one of a run's models, and returns a RunE function that calls use.
func newModelAction(cmd *cobra.Command, use func([]string, starling.Pick, starling.Options) error) func(*cobra.Command, []string) error {
	var pick starling.Pick
	cmd.Flags().StringVar(&pick.Client, "client", "", "the `id` of the client whose personalized model to use")
	cmd.Flags().BoolVar(&pick.Best, "best", false, "use the round that eval.best selected, not the last round")
	return newAction(func(cmd *cobra.Command, args []string, d *display) error {
		if cmd.Flags().Changed("client") && pick.Client == "" {
			return &starling.InputError{Err: errors.New("--client is empty; give an id from clients.csv")}
		}
		return use(args, pick, d.options(0))
	})
}
