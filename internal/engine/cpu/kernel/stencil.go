package kernel

import "math"

// A ChannelTile is a [Tile] whose columns do not mix, as in a depthwise convolution:
//
//	C[RowC[i]+j] = Σₖ A[RowA[i]+ColA[k]+j] · B[RowB[k]+j]   for j below N
type ChannelTile Tile

// Run computes the sums.
func (t *ChannelTile) Run() {
	t.RowC, t.RowB = t.RowC[:len(t.RowA)], t.RowB[:len(t.ColA)]
	if t.Bias != nil {
		_ = t.Bias[t.N-1]
	}
	t.run()
}

func (t *ChannelTile) portable() {
	for i, row := range t.RowA {
		for j := range t.N {
			var sum float32
			if t.Bias != nil {
				sum = t.Bias[j]
			}
			for k, col := range t.ColA {
				sum += t.A[int(row+col)+j] * t.B[int(t.RowB[k])+j]
			}
			c := &t.C[int(t.RowC[i])+j]
			*c = t.apply(*c, sum)
		}
	}
}

// A MaxPooling sets y = Y[PixelY[i]+j] to the largest x = X[PixelX[i]+TapX[k]+j], or to NaN if there is one.
// With IsGradient it instead adds DY at y to DX at the first x that is not below y.
// It takes pixels i in order, and for each the taps k in order, for channels j below N. No table is empty.
type MaxPooling struct {
	IsGradient           bool
	X, Y, DX, DY         []float32
	PixelX, PixelY, TapX []int32
	N                    int
}

// Run slides the window.
func (s *MaxPooling) Run() {
	s.PixelY = s.PixelY[:len(s.PixelX)]
	s.run()
}

func (s *MaxPooling) portable() {
	for i, pixel := range s.PixelX {
		for j := range int32(s.N) {
			s.visitWindow(pixel+j, s.PixelY[i]+j)
		}
	}
}

func (s *MaxPooling) visitWindow(pixel, y int32) {
	if !s.IsGradient {
		s.Y[y] = float32(math.Inf(-1))
	}
	for _, tap := range s.TapX {
		if x := pixel + tap; !s.IsGradient {
			s.Y[y] = max(s.Y[y], s.X[x])
		} else if isBelow := s.X[x] < s.Y[y]; !isBelow {
			s.DX[x] += s.DY[y]
			return
		}
	}
}
