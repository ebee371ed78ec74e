package hub

import (
	"cmp"
	"context"
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"strings"
	"time"

	"github.com/starling/starling/internal/fetch"
)

// metadataClient stops at a redirect to a download server, because only the hub's own response has a large file's
// SHA-256. For a small file it follows the hub's redirects, since Git's checksum needs the size.
var metadataClient = http.Client{
	Timeout: 5 * time.Minute, // a mirror may fetch the file before it responds
	CheckRedirect: func(next *http.Request, earlier []*http.Request) error {
		if next.URL.Host != earlier[0].URL.Host || len(next.Response.Header.Get("X-Linked-Etag")) > 2*sha256.Size || len(earlier) > 10 {
			return http.ErrUseLastResponse
		}
		return nil
	},
}

// requestMetadata returns how to download and verify a file, and the commit that it belongs to.
func (r *Repository) requestMetadata(ctx context.Context, address string) (file fetch.File, commit string, err error) {
	request, err := http.NewRequestWithContext(ctx, http.MethodHead, address, nil)
	if err != nil {
		return file, "", err
	}
	request.Header.Set("Accept-Encoding", "identity")
	if r.token != "" {
		request.Header.Set("Authorization", "Bearer "+r.token)
	}
	response, err := metadataClient.Do(request)
	if err != nil {
		return file, "", fmt.Errorf("%w; to use only the cache, set HF_HUB_OFFLINE=1", err)
	}
	defer response.Body.Close()
	switch status := response.StatusCode; {
	case status == http.StatusNotFound:
		return file, "", fs.ErrNotExist
	case status == http.StatusUnauthorized || status == http.StatusForbidden:
		return file, "", fmt.Errorf("the hub returned %s; check the name, and for a gated or private model set HF_TOKEN", response.Status)
	case status >= http.StatusBadRequest:
		return file, "", fmt.Errorf("the hub returned %s", response.Status)
	}
	tag := cmp.Or(response.Header.Get("X-Linked-Etag"), response.Header.Get("Etag"))
	file = fetch.File{URL: address, Checksum: strings.Trim(strings.TrimPrefix(tag, "W/"), `"`), Size: response.ContentLength, Token: r.token}
	if commit = response.Header.Get("X-Repo-Commit"); !digestPattern.MatchString(commit) || !digestPattern.MatchString(file.Checksum) {
		return file, "", errors.New("the response has no commit or no checksum; check HF_ENDPOINT and any proxy")
	}
	return file, commit, nil
}
