// Package fl simulates federated learning.
//
// [New] makes a [Sim] from a [Config]. [Sim.Run] runs all rounds; [Sim.Round] runs one round on a cohort of the
// caller's choice.
//
// An [Algorithm] is four functions over serializable values. The simulator owns every loop, byte and random number, so any
// algorithm runs on all cores, resumes from a checkpoint and is bitwise reproducible. FedAvg is:
//
//	type FedAvg struct{ fl.Averaging }
//
//	func (a FedAvg) Local(c *fl.Client, _ *fl.None, global nn.Weights) fl.Delta {
//		w := c.Copy(global)
//		c.Fit(w)
//		return a.Update(c, w, global)
//	}
//
// Smaller changes need no algorithm: see [Trainer], [Sampler], [Incentive], [Rule] and [Stage].
package fl
