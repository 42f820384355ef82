package main

import (
	"errors"
	"fmt"
	"log"
	"math/rand/v2"
	"time"

	"go.etcd.io/etcd/tests/v3/robustness/traffic"
)

// A fault takes a member down, and later brings it back.
type fault struct {
	name       string
	begin, end func(*member) error
}

var (
	kill     = fault{"kill", (*member).kill, (*member).start}
	pause    = fault{"pause", (*member).pause, (*member).resume}
	wipe     = fault{"wipe", (*member).kill, (*member).startWiped}
	rollBack = fault{"roll back", (*member).kill, (*member).startRolledBack}
)

// injectFaults gives each fault once to the leader and once to a follower, in random order.
func injectFaults(cluster *cluster, load *load) error {
	if err := load.awaitWrites(); err != nil {
		return err
	}
	for _, m := range cluster.members {
		if err := m.copyDir(); err != nil {
			return err
		}
	}
	faults := cluster.system.faults()
	for _, turn := range rand.Perm(2 * len(faults)) {
		fault, hitsLeader := faults[turn/2], turn%2 == 0
		victim, err := cluster.pick(hitsLeader)
		if err != nil {
			return errors.Join(err, cluster.checkRunning())
		}
		log.Printf("%s %s (leader: %t) at revision %d", fault.name, victim.name, hitsLeader, load.watchers.newest())
		if err := errors.Join(inject(fault, victim, cluster, load), cluster.checkRunning()); err != nil {
			return fmt.Errorf("%s %s: %w", fault.name, victim.name, err)
		}
	}
	return nil
}

// inject requires that writes go on without the victim, and again once it is back.
func inject(fault fault, victim *member, cluster *cluster, load *load) error {
	if err := fault.begin(victim); err != nil {
		return err
	}
	if err := load.awaitWrites(); err != nil {
		return err
	}
	// After this, every call that waits at a paused member began after writes that it has missed.
	time.Sleep(traffic.RequestTimeout)
	if err := fault.end(victim); err != nil {
		return err
	}
	if err := awaitListening(victim); err != nil {
		return err
	}
	// A stale answer is likeliest now, before the member is ready and its usual clients have reconnected.
	if _, err := load.readAll(victim.url()); err != nil {
		return err
	}
	if err := cluster.system.awaitReady(cluster.endpoints()); err != nil {
		return err
	}
	return load.awaitWrites()
}
