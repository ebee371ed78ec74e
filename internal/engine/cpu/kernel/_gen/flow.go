package main

import "fmt"

type jumper interface {
	Label(l label)
	Jump(l label)
}

// A flow names labels. Each machine has one.
type flow struct {
	jumper jumper
	labels int
}

func (f *flow) label(name string) label {
	f.labels++
	return label(fmt.Sprint(name, f.labels))
}

// here places a new label.
func (f *flow) here(name string) label {
	l := f.label(name)
	f.jumper.Label(l)
	return l
}

// block emits body, which may jump to its end.
func (f *flow) block(body func(end label)) {
	end := f.label("end")
	body(end)
	f.jumper.Label(end)
}

// pieces emits a branch for each count of lanes from 1 to 8, which moves them in pieces of 8, 4, 2 and 1.
// unless jumps if the count lacks a bit.
func (f *flow) pieces(unless func(bit int, l label), move func(lane, n int)) {
	f.block(func(end label) {
		var from func(lane, n int)
		from = func(lane, n int) {
			f.block(func(smaller label) {
				unless(n, smaller)
				move(lane, n)
				if n == 4 || n == 2 {
					from(lane+n, n/2)
				}
				if n > 1 {
					f.jumper.Jump(end)
				}
			})
			if n > 1 {
				from(lane, n/2)
			}
		}
		from(0, 8)
	})
}
