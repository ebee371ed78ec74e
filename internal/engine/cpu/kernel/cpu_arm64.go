package kernel

// NEON is part of every arm64 CPU.
func supported(s set) bool { return s == neon }
