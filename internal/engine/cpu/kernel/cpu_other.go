//go:build !amd64 && !arm64

package kernel

func supported(set) bool { return false }
