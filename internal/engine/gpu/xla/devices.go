package xla

import (
	"context"
	"slices"
	"sync"

	"golang.org/x/sync/semaphore"
)

// A Driver gives access to the visible devices.
type Driver interface {
	// CountDevices returns a positive count, or an error that says how to get a device.
	CountDevices() (int, error)
	// OpenDevice is called at most once for each index, unless it fails.
	OpenDevice(index int) (Client, error)
}

// A Pool distributes simulations over the devices of a driver. It is safe for concurrent use.
type Pool struct {
	Driver

	mu           sync.Mutex
	clients      []Client
	useCounts    []int
	reservations *semaphore.Weighted
}

// Devices holds the process's GPUs. Tests replace it.
var Devices = &Pool{Driver: cudaDriver{}}

func (p *Pool) initialize() error {
	p.mu.Lock()
	defer p.mu.Unlock()
	if p.clients != nil {
		return nil
	}
	count, err := p.CountDevices()
	if err == nil {
		p.clients, p.useCounts, p.reservations = make([]Client, count), make([]int, count), semaphore.NewWeighted(int64(count))
	}
	return err
}

// Reserve waits until there are fewer reservations than devices. If every user reserves before [Pool.Acquire], each has
// a device of its own. The caller calls release once.
func (p *Pool) Reserve(ctx context.Context) (release func(), err error) {
	if err := p.initialize(); err != nil {
		return nil, err
	}
	return func() { p.reservations.Release(1) }, p.reservations.Acquire(ctx, 1)
}

// Acquire returns the first of the devices with the fewest users. The caller calls release once.
func (p *Pool) Acquire() (client Client, release func(), err error) {
	if err := p.initialize(); err != nil {
		return nil, nil, err
	}
	p.mu.Lock()
	defer p.mu.Unlock()
	index := slices.Index(p.useCounts, slices.Min(p.useCounts))
	if p.clients[index] == nil {
		if p.clients[index], err = p.OpenDevice(index); err != nil {
			return nil, nil, err
		}
	}
	p.useCounts[index]++
	return p.clients[index], func() {
		p.mu.Lock()
		defer p.mu.Unlock()
		p.useCounts[index]--
	}, nil
}
