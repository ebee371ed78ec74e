//go:build !linux

package memlimit

func adviseHugePages([]byte) {}
