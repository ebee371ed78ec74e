package main

import (
	"fmt"
	"strings"

	"github.com/starling/starling/internal/catalog"
)

const algorithmsIntro = `# Algorithms

~~~sh
starling run examples/algorithms/fedprox.yaml
starling list algorithms fedprox
~~~

Each algorithm has a small experiment in [examples/algorithms](../../examples/algorithms) and one source file in
[algo](../../algo). Its hyperparameters are siblings of its name: ` + "`algorithm: {name: fedprox, mu: 0.1}`" + `.

An algorithm is *personalized* if each client has a personalized model, which is evaluated and can be exported. Those that average
their clients' updates combine with a [robust aggregator](configuration.md#aggregators) and a
[server optimizer](configuration.md#server-optimizers). Those that combine with [compression](../how-to/compression.md) also support
every [attack](../how-to/attacks.md); the others support only data poisoning. An invalid combination is rejected before the first round.
`

func (p *page) writeAlgorithms(kind catalog.Kind) {
	p.writeHeader("name", "description", "personalized", "combines with")
	for _, e := range kind.Entries {
		personal := ""
		if e.Personal {
			personal = "yes"
		}
		p.writeRow(fmt.Sprintf("[`%s`](#%[1]s)", e.Name), e.Summary, personal, formatCodeList(e.CombinesWith))
	}
	for _, e := range kind.Entries {
		p.writeParagraph("## %s", e.Name)
		if e.Paper != "" {
			p.writeParagraph("%s", e.Paper)
		}
		p.writeOptions(e.Options())
		if e.Needs != nil {
			p.writeParagraph("It needs %s.", strings.Join(e.Needs, " and "))
		}
		if e.Ignores != nil {
			p.writeParagraph("Of `train`, it does not use %s.", formatCodeList(e.Ignores))
		}
		if e.Differences != "" {
			p.writeParagraph("**Differences.** %s", e.Differences)
		}
	}
}
