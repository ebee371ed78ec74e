package data

import (
	"cmp"
	"math/rand/v2"
	"slices"
	"sort"
	"strconv"

	"github.com/starling/starling/data/partition"
	"github.com/starling/starling/internal/rng"
	"github.com/starling/starling/option"
)

// partitionAndSplitWindows assigns rows to new clients. Overlapping windows are first split by position, as that loses their
// order, and it reports whether they were.
func (l *loader) partitionAndSplitWindows(rows []int, fractions splitFractions, key rng.Key) (clients []clientRows, windows bool, err error) {
	parts, windows, err := l.splitWindows(rows, fractions)
	if err != nil {
		return nil, false, err
	} else if windows {
		rows = parts[Train]
		l.req.warnf(windowsWarning)
	}
	if clients, err = l.partitionRows(rows, key); err != nil || !windows {
		return clients, false, err
	}
	trained := map[int]bool{}
	for _, row := range rows {
		trained[l.classOfRow(row)] = true
	}
	for _, s := range []Split{Validation, Test} {
		var shared []int
		for i, row := range parts[s] {
			if m := &clients[i%len(clients)]; trained[l.classOfRow(row)] {
				shared = append(shared, row)
			} else { // leaving out a class that occurs only late would inflate the metrics
				m.rows[s] = append(m.rows[s], row)
			}
		}
		l.distributeRows(clients, shared, s, key)
	}
	return clients, true, nil
}

// partitionRows assigns the rows to new clients, by the partition scheme.
func (l *loader) partitionRows(rows []int, key rng.Key) ([]clientRows, error) {
	groupsOfRows := l.groupRows(rows)
	if l.Partition.Clients > len(groupsOfRows.representatives) {
		return nil, newKeyError("partition.clients", "is %d, but there are only %d examples or groups to partition", l.Partition.Clients, len(groupsOfRows.representatives))
	}
	pool := l.newPool(groupsOfRows.representatives, l.Partition.Clients, key.Stream("partition"))
	assigned, err := l.Partition.Scheme.Deal(pool)
	if err == nil {
		err = checkPartition(assigned, pool.Clients, groupsOfRows.representatives)
	}
	if err != nil {
		return nil, option.Under("data.partition", err)
	}
	clients, left := make([]clientRows, len(assigned)), len(rows)
	for k := range clients {
		clients[k].id, clients[k].rows[Train] = strconv.Itoa(k), groupsOfRows.listRows(assigned[k])
		shuffle(clients[k].rows[Train], pool.Rand) // otherwise an unshuffled epoch would be sorted by class
		left -= len(clients[k].rows[Train])
	}
	if left > 0 {
		l.req.warnf("the partition leaves %d of %d examples with no client", left, len(rows))
	}
	return clients, nil
}

// checkPartition validates the result of a scheme, which may be user-defined.
func checkPartition(assigned [][]int, clients int, pool []int) error {
	pool = slices.Sorted(slices.Values(pool))
	for _, row := range slices.Sorted(slices.Values(slices.Concat(assigned...))) {
		i := slices.Index(pool, row)
		if i < 0 {
			return option.Errorf("scheme", "assigned an example twice, or one that is not in the pool")
		}
		pool = pool[i+1:]
	}
	if len(assigned) != clients {
		return option.Errorf("scheme", "returned %d clients; expected %d", len(assigned), clients)
	}
	return nil
}

// newPool sorts rows by class, in random order within each.
func (l *loader) newPool(rows []int, clients int, r *rand.Rand) partition.Pool {
	names := l.recipe.Labels.Names
	if l.req.Labels == SurvivalLabels {
		names = []string{"0", "1"}
	}
	p := partition.Pool{Classes: make([][]int, max(1, len(names))), Clients: clients, Rand: r, Note: l.req.warnf}
	if names != nil {
		p.Class = newRecipeIndex(&l.recipe, names).findClass
	} else if l.hasRealTarget() {
		p.Target = l.targetOfRow
	}
	for _, row := range rows {
		p.Classes[l.classOfRow(row)] = append(p.Classes[l.classOfRow(row)], row)
	}
	for _, class := range p.Classes {
		shuffle(class, r)
	}
	return p
}

// classOfRow returns a row's class, or the event of a survival label, or else 0.
func (l *loader) classOfRow(row int) int {
	p, i := l.resolveRow(row)
	if l.req.Labels == SurvivalLabels {
		return int(p.y[2*i+1])
	} else if l.recipe.Labels.Names == nil {
		return 0
	}
	return int(p.y[i])
}

func (l *loader) hasRealTarget() bool { return l.req.Labels == RealLabels && l.targets == 1 }

// targetOfRow returns a row's regression target, in its original units.
func (l *loader) targetOfRow(row int) float64 {
	p, i := l.resolveRow(row)
	return p.Y[i]
}

func shuffle(rows []int, r *rand.Rand) {
	r.Shuffle(len(rows), func(i, j int) { rows[i], rows[j] = rows[j], rows[i] })
}

// distributeRows distributes a test or validation set without client ids among the clients, by their training labels.
func (l *loader) distributeRows(clients []clientRows, rows []int, s Split, key rng.Key) {
	switch {
	case len(rows) == 0:
	case l.isolatesClients():
		l.sampleByClass(clients, rows, s, key)
	case l.partitionsByTarget():
		l.distributeByTarget(clients, rows, s, key.Stream("share", int(s)))
	default:
		l.distributeByClass(clients, rows, s, key)
	}
}

// distributeByClass assigns rows to the clients in the proportions of their training labels.
func (l *loader) distributeByClass(clients []clientRows, rows []int, s Split, key rng.Key) {
	pool := l.newPool(rows, len(clients), key.Stream("share", int(s)))
	owners := make([][]int32, len(pool.Classes)) // of each training example, by class
	for k, m := range clients {
		for _, row := range m.rows[Train] {
			owners[l.classOfRow(row)] = append(owners[l.classOfRow(row)], int32(k))
		}
	}
	left := len(rows)
	for k, assigned := range pool.ByWeight(func(class int) []float64 {
		weights := make([]float64, len(clients))
		for _, k := range owners[class] {
			weights[k]++
		}
		return weights
	}) {
		slices.Sort(assigned)
		clients[k].rows[s], left = append(clients[k].rows[s], assigned...), left-len(assigned)
	}
	if left > 0 {
		l.req.warnf("%d of %d %v examples go to no client, since none trains on their class", left, len(rows), s)
	}
}

// sampleByClass lets each client draw its own sample of rows, whatever the others draw: of each class, a quarter as
// many as it trains on, which is the ratio of the default split.
func (l *loader) sampleByClass(clients []clientRows, rows []int, s Split, key rng.Key) {
	const ratio = defaultTestFraction / (1 - defaultTestFraction)
	classes := l.newPool(rows, len(clients), key.Stream("share", int(s))).Classes
	counts := make([]int, len(classes))
	for k := range clients {
		m := &clients[k]
		clear(counts)
		for _, row := range m.rows[Train] {
			counts[l.classOfRow(row)]++
		}
		r := key.DeriveClient(m.id).Stream("share", int(s))
		var sample []int
		for class, shuffled := range classes {
			if counts[class] == 0 || len(shuffled) == 0 {
				continue
			}
			start := r.IntN(len(shuffled))
			for i := range min(int(float64(ratio*float64(counts[class]))+r.Float64()), len(shuffled)) {
				sample = append(sample, shuffled[(start+i)%len(shuffled)])
			}
		}
		slices.Sort(sample)
		m.rows[s] = append(m.rows[s], sample...)
	}
}

// partitionsByTarget reports whether the partition is by a regression target.
func (l *loader) partitionsByTarget() bool {
	if l.Partition == nil || !l.hasRealTarget() {
		return false
	}
	switch l.Partition.Scheme.(type) {
	case partition.Dirichlet, partition.Shards, partition.Classes, partition.Labels:
		return true
	}
	return false
}

// distributeByTarget assigns each row to the client that trains on the nearest target. Ties are broken at random.
func (l *loader) distributeByTarget(clients []clientRows, rows []int, s Split, r *rand.Rand) {
	type ownedTarget struct {
		target float64
		client int
	}
	var ownedTargets []ownedTarget
	for k, m := range clients {
		for _, row := range m.rows[Train] {
			ownedTargets = append(ownedTargets, ownedTarget{l.targetOfRow(row), k})
		}
	}
	if len(ownedTargets) == 0 {
		return
	}
	slices.SortStableFunc(ownedTargets, func(a, b ownedTarget) int { return cmp.Compare(a.target, b.target) })
	findFirst := func(target float64) int {
		return sort.Search(len(ownedTargets), func(i int) bool { return ownedTargets[i].target >= target })
	}
	for _, row := range rows {
		target := l.targetOfRow(row)
		i := findFirst(target)
		if i == len(ownedTargets) || i > 0 && target-ownedTargets[i-1].target < ownedTargets[i].target-target {
			i--
		}
		from := findFirst(ownedTargets[i].target)
		to := sort.Search(len(ownedTargets), func(j int) bool { return ownedTargets[j].target > ownedTargets[i].target })
		m := &clients[ownedTargets[from+r.IntN(to-from)].client]
		m.rows[s] = append(m.rows[s], row)
	}
}
