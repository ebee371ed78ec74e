// Package cachedir locates the user's cache, which holds what can be downloaded or computed again.
package cachedir

import (
	"fmt"
	"os"
	"path/filepath"
)

// Get returns the directory for the named entry, without creating it.
func Get(name string) (string, error) {
	if dir := os.Getenv("STARLING_CACHE"); dir != "" {
		return filepath.Join(dir, name), nil
	}
	dir, err := os.UserCacheDir()
	if err != nil {
		return "", fmt.Errorf("there is no directory to keep %s in (%w); set STARLING_CACHE to one", name, err)
	}
	return filepath.Join(dir, "starling", name), nil
}
