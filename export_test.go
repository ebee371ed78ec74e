package starling

// Stages lets tests run an experiment's stages on other data.
var Stages = (*Experiment).listStages

// SetBuildForTest makes [Build] return name, until restore is called.
func SetBuildForTest(name string) (restore func()) {
	original := build
	build = func() string { return name }
	return func() { build = original }
}
