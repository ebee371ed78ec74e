package primitive

// ConvExampleGrad plans [ConvFilterGrad] for each image separately.
func ConvExampleGrad(g Geometry) Plan {
	p := exampleGrad{imageCount: g.x.N}
	g.x.N, g.y.N = 1, 1
	p.size = offsets{g.x.size(), g.y.size(), g.y.C * g.window.CountTaps() * g.x.C / int(g.window.Groups)}
	p.single = ConvFilterGrad(g)
	return p
}

type exampleGrad struct {
	single     Plan
	size       offsets // of one image
	imageCount int
}

func (p exampleGrad) run(r *Runner) {
	args := r.args
	for i := range p.imageCount {
		r.args = Args{Out: args.Out[i*p.size.f:], In: [3][]float32{args.In[0][i*p.size.y:], args.In[1][i*p.size.x:]}}
		p.single.run(r)
	}
}
