package main

var spatialKernels = []kernel{
	{"transform", "Transform", true, (*gen).transform},
	{"spectralProduct", "SpectralProduct", true, (*gen).spectralProduct},
	{"channelTile", "ChannelTile", true, func(g *gen) { g.tileOf(true) }},
	{"maxPooling", "MaxPooling", true, (*gen).maxPooling},
	{"rescaling", "Rescaling", true, (*gen).rescaling},
}
