package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"sync"
	"time"
)

// probeInterval is the time between two puts, and so the precision of the result.
const probeInterval = 5 * time.Millisecond

func compareFailover(systems ...system) {
	fmt.Println("| Seconds from the kill to a write | Least | Median | Most |\n|---|--:|--:|--:|")
	for _, system := range systems {
		cluster := startCluster(system, 3)
		var gaps []float64
		for range *kills {
			leader, followers := cluster.roles()
			gaps = append(gaps, killAndTime(leader, followers).Seconds())
			leader.start()
			system.awaitReady(cluster)
			cluster.awaitReads()
		}
		cluster.remove()
		slices.Sort(gaps)
		fmt.Printf("| %s | %.2f | %.2f | %.2f |\n", system, gaps[0], median(gaps), gaps[len(gaps)-1])
	}
}

// killAndTime kills the leader while the followers take puts. It returns the time until one is
// acknowledged that began after the leader's death.
func killAndTime(leader *member, followers []*member) time.Duration {
	// The random part keeps the kill out of step with the members' ticks.
	before, cancel := context.WithTimeout(context.Background(), time.Second+rand.N(time.Second))
	defer cancel()
	probe(before, followers, func() {})

	killed := time.Now()
	leader.kill()
	after, cancel := context.WithTimeout(context.Background(), time.Minute)
	defer cancel()
	var gap time.Duration
	probe(after, followers, sync.OnceFunc(func() {
		gap = time.Since(killed)
		cancel()
	}))
	if gap == 0 {
		panic("no write succeeded within a minute of the kill")
	}
	return gap
}

// probe sends puts until the context ends. None waits for another, so a put that was lost with
// the leader does not add its timeout to the result.
func probe(ctx context.Context, members []*member, onSuccess func()) {
	var group sync.WaitGroup
	for number := 0; ctx.Err() == nil; number++ {
		group.Go(func() {
			if _, err := members[number%len(members)].client.Put(ctx, key(number), value); err == nil {
				onSuccess()
			}
		})
		time.Sleep(probeInterval)
	}
	group.Wait()
}
