package starling_test

import (
	"github.com/starling/starling"
	"github.com/starling/starling/algo"
	"github.com/starling/starling/attack"
	"github.com/starling/starling/cli"
	"github.com/starling/starling/compare"
	"github.com/starling/starling/compress"
	"github.com/starling/starling/data"
	"github.com/starling/starling/data/partition"
	"github.com/starling/starling/fl"
	"github.com/starling/starling/fl/fltest"
	"github.com/starling/starling/graph"
	"github.com/starling/starling/layers"
	"github.com/starling/starling/metric"
	"github.com/starling/starling/nn"
	"github.com/starling/starling/onnx"
	"github.com/starling/starling/optim"
	"github.com/starling/starling/privacy"
	"github.com/starling/starling/report"
	"github.com/starling/starling/sweep"
)

// The functions of this file are compiled and never called. They use each name that a released manual shows, or that a
// program needs in order to follow it, so removing or renaming one fails the build of the tests.

func use(...any) {}

func _(e *starling.Experiment, s starling.Summary, o starling.Options, p starling.Pick) {
	use(starling.Load, starling.Resume, starling.Export, starling.Predict, cli.Main)
	use(o.Round, e.Run, e.Open, e.OwnStages, e.Train, s.Shared, s.Logs, p.Client, p.Best)
	use(sweep.Load, (*sweep.Sweep).Run, sweep.Overrides{}, sweep.Options{}, sweep.Progress{})
	use(compare.Read, compare.Options{}, compare.Comparison{}, report.Read, report.Watch, report.Report{})
}

func _(c fl.Config, s *fl.Sim, r fl.Result, cr fl.ClientResult, _ fl.Method, _ fl.ByModel, _ fl.Scores) {
	use(fl.New, c.Seed, c.Rounds, c.Data, c.Model, c.Algorithm, c.Train, c.Eval, c.KeepLocal, c.Stages)
	use(fl.Model{Net: c.Model.Net, Start: c.Model.Start}, fl.Eval{Every: c.Eval.Every, Metrics: c.Eval.Metrics})
	use(fl.Train{BatchSize: c.Train.BatchSize, Loss: c.Train.Loss, Optimizer: c.Train.Optimizer, Trainer: c.Train.Trainer})
	use(s.Run, s.Next, s.Round, s.SetData, s.Shared, s.SetShared, s.Personal, s.Evaluate, s.EvaluateModel, s.Predict)
	use(s.Checkpoint, s.Restore, s.Close, r.Round, r.Shared, r.Validation, r.Logs, r.Clients, cr.ID, cr.Scores)
	use(fltest.Check, fltest.Config)
}

func _(a fl.Algorithm[fl.None, fl.None, nn.Weights, fl.Delta], about fl.About, d fl.Delta, _ fl.ID, _ fl.Penalty) {
	use(fl.Register[fl.None, fl.None, nn.Weights, fl.Delta], a.Init, a.Send, a.Local, a.Merge, fl.Averaging.Update)
	use(d.Value, d.Weight, fl.Mean{}, fl.Each[int]{}, fl.From[int]{}, fl.Mine[int], fl.Stats{})
	use(about.Summary, about.Paper, about.Differences, fl.About{Needs: fl.Needs(0)})
}

func _(c *fl.Client, server *fl.Server, s *fl.Step) {
	use(c.Copy, c.Fit, c.Loop, c.Batches, c.Gradient, c.Net, c.Rand, c.Log, c.SetSize)
	use(server.Model, server.Apply, server.Log, server.Rand, server.Refuse, server.Parallel)
	use(s.X, s.Read, s.Set, s.Load, s.Store, s.Frozen, s.Features, s.Criterion, s.Gradient, s.Descend, s.Minimize)
	use(s.Scalar, s.Log, s.Watch)
}

func _(_ *fl.Roster, _ fl.Draw, _ fl.Contribution, _ *fl.Setup, _ fl.Hooks, _ fl.Attack, _ fl.Upload, _ fl.Total) {
	use(fl.Trainer.Fit, fl.Evaluator.Evaluate, fl.Sampler.Prepare, fl.Rule.Combine, fl.Async.Size, fl.Async.Discount)
	use(fl.Incentive.Rewards, fl.Incentive.ReadsUpdates, fl.Incentive.Settle, fl.Stage.Prepare)
	use(fl.Trainers.Register, fl.Samplers.Register, fl.Incentives.Register, fl.Rules.Register, fl.Asyncs.Register, fl.Stages.Register)
	use(algo.FedAvg{}, algo.FedProx{}.Mu, algo.Detector.Flag, algo.Detectors.Register)
	use(attack.Method.Prepare, attack.Methods.Register, attack.Config{}.Method, attack.Config{}.Fraction)
	use(compress.Method.Compress, compress.Methods.Register, privacy.Epsilon, privacy.Calibrate)
}

func _(d data.Dataset, s data.Schema, c data.Client, config data.Config, r data.Request, synthetic data.Synthetic) {
	use(data.Load, data.Register, data.FromSlices[float32, int], data.Slice, data.Concat, data.Source.Open)
	use(data.Set.Len, data.Set.Read, data.Population.Len, data.Population.ID, data.Population.Size, data.Population.Client)
	use(d.Schema, d.Clients, d.Augment, d.Recipe.Read, s.Shape, s.Targets, s.Classes, c.ID, c.Train, c.Test, data.Clients{})
	use(config.Source, config.ValidationFraction, r.Seed, synthetic.Clients, synthetic.Alpha, synthetic.Beta)
	use([]data.Split{data.Train, data.Validation, data.Test}, data.Recipe{}, data.Examples{})
	use(partition.Register, partition.Scheme.Deal, partition.Pool{})
}

func _(v graph.Value, g *graph.Graph) {
	use(graph.Batch, graph.Where, graph.Failf, g.Uniform, v.Abs, v.Add, v.Detach, v.Div, v.Graph, v.Lerp, v.Mean, v.Mul)
	use(v.Norm, v.Scale, v.Shape, v.Shift, v.Sigmoid, v.Sqrt, v.Square, v.Tanh)
}

func _(task nn.Task, p nn.Params, w nn.Weights, net nn.Network, _ nn.Layer, _ nn.Tensor, _ nn.Spec) {
	use(nn.Model.Build, nn.Models.Register, nn.Loss.Target, nn.Loss.Terms, nn.Losses.Register, nn.BCE{}, nn.LinearModel{})
	use(nn.Linear, nn.ByChannel, nn.Present, []nn.Target{nn.Classes, nn.Binary, nn.Real}, task.Outputs, task.WithHead)
	use(p.In, p.Add, p.Dot, p.Times, net.Forward, net.Encoder, net.Head)
	use(w.Set, w.Sub, w.AddScaled, w.Scale, w.Lerp, w.Dot, w.Norm, w.Tensors, w.Trainable, w.String, w.Fill, w.Distance)
	use(layers.Kinds.Register, layers.Layer.Apply, layers.Context{}, onnx.Model{})
}

func _(p metric.Predictions, _ optim.Rates, _ optim.Memory) {
	use(optim.SGD{}.LR, optim.Optimizers.Register, optim.ServerOptimizers.Register, optim.Schedules.Register)
	use(optim.Optimizer.Rates, optim.Optimizer.Step, optim.ServerOptimizer.Move, optim.Schedule.Factor)
	use(metric.Metric.Measure, metric.Register, metric.AUROC{}, p.Labels, p.Outputs)
}
