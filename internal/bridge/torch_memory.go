package bridge

import (
	"os"
	"sync"

	"github.com/edsrzf/mmap-go"

	"github.com/starling/starling/nn"
)

// regionAlignment is a multiple of every system's granularity of mappings.
const regionAlignment = 1 << 16

// A torchPool holds the shared memory of Python's worker processes: regions of the shared file, after the examples.
type torchPool struct {
	idle chan *torchWorker

	mutex      sync.Mutex
	file       *os.File
	fileLength int64
}

// A torchWorker is one process, with the region that holds the tensors of its latest message.
type torchWorker struct {
	pool         *torchPool
	index        int
	hasConstants bool

	region    mmap.MMap
	offset    int64 // of the region in the file
	usedCount int   // of its values
}

func newTorchPool(file *os.File, fileLength int64, workerCount int) *torchPool {
	p := &torchPool{idle: make(chan *torchWorker, workerCount), file: file, fileLength: fileLength}
	for index := range workerCount {
		p.idle <- &torchWorker{pool: p, index: index}
	}
	return p
}

// mapRegion extends the file by at least length bytes, and maps them for the rest of the process.
func (p *torchPool) mapRegion(length int) (region mmap.MMap, offset int64) {
	p.mutex.Lock()
	defer p.mutex.Unlock()
	offset = (p.fileLength + regionAlignment - 1) / regionAlignment * regionAlignment
	p.fileLength = offset + int64(length)
	panicOnError(p.file.Truncate(p.fileLength))
	return must(mmap.MapRegion(p.file, length, mmap.RDWR, 0, offset)), offset
}

// allocate adds count values to the next message, and returns their index. They are valid until the next call.
func (w *torchWorker) allocate(count int) (values []float32, start int) {
	start = w.usedCount
	if w.usedCount += count; 4*w.usedCount > len(w.region) {
		old := w.region
		if w.region, w.offset = w.pool.mapRegion(2 * 4 * w.usedCount); old != nil {
			copy(w.region, old[:4*start])
			panicOnError(old.Unmap())
		}
	}
	return viewAs[float32](w.region)[start:w.usedCount], start
}

// sharedTensors locates consecutive tensors in a worker's region, in the order of storage of [nn.Tensor].
type sharedTensors struct {
	Start int      `json:"start"`
	Names []string `json:"names"`
}

func (w *torchWorker) writeTensors(weights nn.Weights) sharedTensors {
	values, start := w.allocate(weights.Len())
	for _, t := range weights.Tensors() {
		values = values[copy(values, t.Data):]
	}
	return sharedTensors{start, listNames(weights)}
}

// readTensors copies the start of the region to weights.
func (w *torchWorker) readTensors(weights nn.Weights) {
	values := viewAs[float32](w.region)
	for _, t := range weights.Tensors() {
		values = values[copy(t.Data, values):]
	}
}

func listNames(weights nn.Weights) []string {
	names := []string{}
	for _, t := range weights.Tensors() {
		names = append(names, t.Name)
	}
	return names
}
