package data

import (
	"cmp"
	"fmt"
	"slices"

	"github.com/starling/starling/internal/format/reader"
	"github.com/starling/starling/internal/rng"
)

const defaultTestFraction = 0.2

// clientRows lists a client's rows of the store, by split.
type clientRows struct {
	id, group string
	rows      [len(splits)][]int
}

// A splitAssignment maps each row of the store to a client and a split.
type splitAssignment struct {
	clients    []clientRows // in id order
	unassigned clientRows   // predefined splits, which have no client id
	central    []int
}

func (a *splitAssignment) hasSplit(s Split) bool {
	return len(a.unassigned.rows[s]) > 0 || slices.ContainsFunc(a.clients, func(m clientRows) bool { return len(m.rows[s]) > 0 })
}

// assignSplits assigns each example to a client and a split.
func (l *loader) assignSplits() (a splitAssignment, err error) {
	if a, err = l.readAssignment(); err != nil {
		return a, err
	}
	fractions, err := l.resolveFractions(&a)
	if err != nil {
		return a, err
	}
	key := rng.FromSeed(l.req.Seed).Derive("data")
	alreadySplit, err := l.createClients(&a, fractions, key)
	if err == nil && !alreadySplit {
		err = l.splitClients(a.clients, fractions, key)
	}
	if err != nil {
		return a, err
	}
	if n := len(a.unassigned.rows[Validation]); fractions.validation == 0 {
		l.distributeRows(a.clients, a.unassigned.rows[Validation], Validation, key)
	} else if n > 0 {
		l.req.warnf("data.validation_fraction is set, so the %d examples of the given validation set are not used", n)
	}
	if l.TestFraction == nil {
		l.distributeRows(a.clients, a.unassigned.rows[Test], Test, key)
	}
	if a.central == nil {
		a.central = a.unassigned.rows[Test]
	}
	return a, nil
}

// isolatesClients reports whether each client's splits must not depend on which other clients exist. A partition
// creates the clients, so its input is not any client's data.
func (l *loader) isolatesClients() bool {
	return l.req.NoFit && l.Partition == nil && !l.recipe.IsLegacy()
}

// resolveFractions returns the validation and test fractions of each client.
func (l *loader) resolveFractions(a *splitAssignment) (splitFractions, error) {
	fractions := splitFractions{l.ValidationFraction, l.testFractionOr(0)}
	switch {
	case l.Pool && !a.hasSplit(Test) && !a.hasSplit(Validation) && a.central == nil:
		return fractions, newKeyError("pool", "has no effect: the data has no test set to merge")
	case !l.Pool && !a.hasSplit(Train):
		return fractions, newKeyError("path", "holds no training data; add some, or set data.pool: true to split what there is")
	case l.isolatesClients() && !l.Pool && !l.raw.HasFinalSplits && len(a.unassigned.rows[Test]) == 0:
		// One client's test data must not decide whether the others are split, so splitClients decides that for each.
		fractions.test = l.testFractionOr(defaultTestFraction)
	case l.Pool || !a.hasSplit(Test) && !l.raw.HasFinalSplits:
		fractions.test = l.testFractionOr(defaultTestFraction)
		l.TestFraction = new(fractions.test)
	}
	byName := l.Group != "" && l.isolatesClients()
	if fractions != (splitFractions{}) && l.Stratify == nil {
		l.Stratify = new(!byName)
	} else if fractions != (splitFractions{}) && byName && *l.Stratify {
		return fractions, newKeyError("stratify", "has no effect under privacy with data.group, where a group's name alone decides its split; remove it")
	}
	return fractions, fractions.validate()
}

// createClients pools and partitions as configured, so that every training example has a client. It reports
// whether it has also created the splits.
func (l *loader) createClients(a *splitAssignment, fractions splitFractions, key rng.Key) (alreadySplit bool, err error) {
	if l.Partition != nil {
		if l.req.NoFit && len(a.clients) > 1 && !l.recipe.IsLegacy() {
			return false, newKeyError("partition", "would spread the examples of each of the data's %d clients over several new ones, "+
				"and privacy would not protect them; remove it, or write the new clients to files with starling partition --set privacy=null", len(a.clients))
		}
		for _, m := range a.clients {
			for _, s := range splits {
				a.unassigned.rows[s] = append(a.unassigned.rows[s], m.rows[s]...)
			}
		}
	}
	if l.Pool {
		a.unassigned.mergeIntoTrain(Validation, Test)
		a.central = nil
	}
	switch rows := a.unassigned.rows[Train]; {
	case l.Partition != nil:
		a.clients, alreadySplit, err = l.partitionAndSplitWindows(rows, fractions, key)
	case a.clients == nil:
		err = newKeyError("partition", "is needed, as the data names no clients: add one, such as {scheme: iid, clients: 10}, or give a table's client column as data.client")
	case rows != nil:
		p, i := l.resolveRow(rows[0])
		err = fmt.Errorf("%s: this example has no client, though others do; add a partition, to reassign all examples", p.Locate(i))
	}
	return alreadySplit, err
}

// mergeIntoTrain moves the rows of other splits to the training split.
func (m *clientRows) mergeIntoTrain(others ...Split) {
	for _, s := range others {
		m.rows[Train], m.rows[s] = append(m.rows[Train], m.rows[s]...), nil
	}
}

// readAssignment returns the assignment that the files specify.
func (l *loader) readAssignment() (a splitAssignment, err error) {
	index := map[string]int{}
	owners := map[*reader.Block][]int{} // the client index for each of a block's client names
	origins := map[[2]int]string{}      // the file of each client's splits, where one file must hold an entire split
	for _, b := range l.raw.Blocks {
		for _, id := range b.Client.Names {
			if _, ok := index[id]; !ok {
				index[id], a.clients = len(a.clients), append(a.clients, clientRows{id: id})
			}
			owners[b] = append(owners[b], index[id])
		}
		if b.Client.Names == nil || b.Client.Codes != nil || b.Files != nil {
			continue
		}
		k := owners[b][0]
		if other, ok := origins[[2]int{k, int(b.Role)}]; ok {
			return a, fmt.Errorf("%s: this client's %v data is also in %s; remove one copy", b.Origin, Split(b.Role), other)
		}
		origins[[2]int{k, int(b.Role)}], a.clients[k].group = b.Origin, cmp.Or(a.clients[k].group, b.ClientGroup)
	}
	for row := range l.allRows {
		p, i := l.resolveRow(row)
		rows := &a.central
		if p.Role != reader.Central && p.Client.Names == nil {
			rows = &a.unassigned.rows[p.Role]
		} else if p.Role != reader.Central {
			rows = &a.clients[owners[p.Block][p.Client.Code(i)]].rows[p.Role]
		}
		*rows = append(*rows, row)
	}
	slices.SortFunc(a.clients, func(m, n clientRows) int { return compareIDs(m.id, n.id) })
	return a, nil
}
