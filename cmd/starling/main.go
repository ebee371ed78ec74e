// Starling simulates federated learning. Try "starling run", or see "starling help".
package main

import "github.com/starling/starling/cli"

func main() { cli.Main() }
