package main

import (
	"cmp"
	"context"
	"fmt"
	"math/rand/v2"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	callers    = 64
	keys       = 10_000
	valueBytes = 1024
)

var value = strings.Repeat("v", valueBytes)

func key(number int) string { return fmt.Sprintf("key/%08d", number) }

// A result has calls a second, latencies in ms, and all members' µs of CPU for one call.
type result struct{ rate, p50, p99, cpu float64 }

// compareRates has the two systems take turns, each time on a new cluster of this size.
func compareRates(theirs, ours system, size int) {
	puts, gets := map[system][]result{}, map[system][]result{}
	for range *runs {
		for _, system := range []system{theirs, ours} {
			put, get := measureRates(system, size)
			puts[system] = append(puts[system], put)
			gets[system] = append(gets[system], get)
		}
	}
	fmt.Println("| | Calls a second | Ratio to etcd | Slowest and fastest turn | p50, ms | p99, ms | CPU for a call, µs | Ratio to etcd |")
	fmt.Println("|---|--:|--:|--:|--:|--:|--:|--:|")
	printRates("put", theirs, ours, puts)
	printRates("get", theirs, ours, gets)
}

func printRates(call string, theirs, ours system, results map[system][]result) {
	for _, turns := range results {
		slices.SortFunc(turns, func(a, b result) int { return cmp.Compare(a.rate, b.rate) })
	}
	for _, system := range []system{theirs, ours} {
		turns := results[system]
		middle := median(turns)
		fmt.Printf("| %s %s | %.0f | %.2f | %.0f, %.0f | %.1f | %.1f | %.1f | %.2f |\n", system, call, middle.rate,
			middle.rate/median(results[theirs]).rate, turns[0].rate, turns[len(turns)-1].rate, middle.p50, middle.p99,
			medianCPU(turns), medianCPU(turns)/medianCPU(results[theirs]))
	}
}

func medianRate(turns []result) float64 {
	return median(slices.SortedFunc(slices.Values(turns), func(a, b result) int { return cmp.Compare(a.rate, b.rate) })).rate
}

func medianCPU(turns []result) float64 {
	return median(slices.SortedFunc(slices.Values(turns), func(a, b result) int { return cmp.Compare(a.cpu, b.cpu) })).cpu
}

func median[T any](sorted []T) T { return sorted[len(sorted)/2] }

func measureRates(system system, size int) (put, get result) {
	cluster := startCluster(system, size)
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute+2**duration)
	defer cancel()
	inParallel(cluster.members, func(caller int, client *clientv3.Client) {
		for number := caller; number < keys; number += callers {
			must(client.Put(ctx, key(number), value))
		}
	})
	put = timed(cluster.members, func(client *clientv3.Client) {
		must(client.Put(ctx, key(rand.IntN(keys)), value))
	})
	get = timed(cluster.members, func(client *clientv3.Client) {
		if string(must(client.Get(ctx, key(rand.IntN(keys)))).Kvs[0].Value) != value {
			panic("a get gave a wrong answer")
		}
	})
	cluster.remove()
	return put, get
}

func timed(members []*member, call func(*clientv3.Client)) result {
	var latencies [callers][]time.Duration
	start, cpuBefore := time.Now(), cpuTime(members)
	inParallel(members, func(caller int, client *clientv3.Client) {
		for time.Since(start) < *duration {
			sent := time.Now()
			call(client)
			latencies[caller] = append(latencies[caller], time.Since(sent))
		}
	})
	elapsed, cpu := time.Since(start), cpuTime(members)-cpuBefore
	all := slices.Concat(latencies[:]...)
	turn := summarize(all, elapsed)
	turn.cpu = float64(cpu.Microseconds()) / float64(len(all))
	return turn
}

func cpuTime(members []*member) (total time.Duration) {
	for _, m := range members {
		total += m.cpuTime()
	}
	return total
}

func summarize(latencies []time.Duration, elapsed time.Duration) result {
	if len(latencies) == 0 {
		return result{}
	}
	slices.Sort(latencies)
	millis := func(percent int) float64 { return latencies[len(latencies)*percent/100].Seconds() * 1000 }
	return result{rate: float64(len(latencies)) / elapsed.Seconds(), p50: millis(50), p99: millis(99)}
}

// inParallel spreads the callers evenly over the members, and returns once all have finished.
func inParallel(members []*member, work func(caller int, client *clientv3.Client)) {
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() { work(caller, members[caller%len(members)].client) })
	}
	group.Wait()
}
