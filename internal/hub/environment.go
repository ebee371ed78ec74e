package hub

import (
	"cmp"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
)

// environment holds the settings that Hugging Face's libraries take from environment variables.
type environment struct {
	endpoint, cacheDirectory, token string
	isOffline                       bool
}

func readEnvironment() (environment, error) {
	home := os.Getenv("HF_HOME")
	if home == "" {
		userHome, err := os.UserHomeDir()
		if err != nil {
			return environment{}, fmt.Errorf("there is no directory for downloaded models (%w); set HF_HOME to one", err)
		}
		home = filepath.Join(cmp.Or(os.Getenv("XDG_CACHE_HOME"), filepath.Join(userHome, ".cache")), "huggingface")
	}
	storedToken, _ := os.ReadFile(cmp.Or(os.Getenv("HF_TOKEN_PATH"), filepath.Join(home, "token")))
	offline := cmp.Or(os.Getenv("HF_HUB_OFFLINE"), os.Getenv("TRANSFORMERS_OFFLINE"))
	return environment{
		endpoint:       cmp.Or(os.Getenv("HF_ENDPOINT"), "https://huggingface.co"),
		cacheDirectory: cmp.Or(os.Getenv("HF_HUB_CACHE"), filepath.Join(home, "hub")),
		token:          strings.TrimSpace(cmp.Or(os.Getenv("HF_TOKEN"), string(storedToken))),
		isOffline:      slices.Contains([]string{"1", "on", "yes", "true"}, strings.ToLower(offline)),
	}, nil
}
