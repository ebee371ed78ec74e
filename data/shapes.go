package data

import (
	"context"
	"math/rand/v2"
	"strconv"

	"github.com/starling/starling/internal/dataset"
	"github.com/starling/starling/internal/memlimit"
	"github.com/starling/starling/internal/rng"
)

// Shapes is a generated segmentation dataset: noisy grayscale images of a dark square and a bright disk, with a class for
// each pixel. The classes are 0 for the background, 1 for the square and 2 for the disk.
type Shapes struct {
	Clients  int `default:"4" range:"[1,100000]" doc:"The number of clients."`
	Examples int `default:"40" range:"[1,100000]" doc:"The number of images of each client."`
	Size     int `default:"32" range:"[8,1024]" doc:"The height and width of an image."`
}

func init() {
	Register("shapes", Shapes{}, "Generated images of a square and a disk, with a class for each pixel.")
}

// Open implements [Source]. The clients have only training data.
func (s Shapes) Open(_ context.Context, req Request) (*Dataset, error) {
	area := s.Size * s.Size
	if err := memlimit.Check("generating the images", 8*float64(s.Clients)*float64(s.Examples)*float64(area)); err != nil {
		return nil, newKeyError("clients", "%v; use fewer clients or examples", err)
	}
	clients := make(Clients, s.Clients)
	for k := range clients {
		r := rng.FromSeed(req.Seed).Derive("shapes").Stream("client", k)
		set := dataset.Dense{X: make([]float32, s.Examples*area), Y: make([]float32, s.Examples*area), Count: s.Examples, Width: area, Targets: area}
		for i := range s.Examples {
			s.drawExample(r, set.X[i*area:][:area], set.Y[i*area:][:area])
		}
		clients[k] = Client{ID: strconv.Itoa(k), Train: set}
	}
	return &Dataset{Schema: Schema{Shape: []int{1, s.Size, s.Size}, LabelShape: []int{s.Size, s.Size}, Targets: area, Classes: 3}, Clients: clients}, nil
}

func (s Shapes) drawExample(r *rand.Rand, image, mask []float32) {
	for class := 1; class <= 2; class++ {
		centerY, centerX, radius := r.IntN(s.Size), r.IntN(s.Size), s.Size/8+r.IntN(s.Size/8+1)
		for i := range mask {
			y, x := i/s.Size-centerY, i%s.Size-centerX
			if class == 1 && max(y, -y, x, -x) <= radius || class == 2 && y*y+x*x <= radius*radius {
				mask[i] = float32(class)
			}
		}
	}
	for i, class := range mask {
		image[i] = [...]float32{0, -1, 1}[int(class)] + float32(0.7*r.NormFloat64())
	}
}
