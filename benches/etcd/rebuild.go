package main

import (
	"context"
	crand "crypto/rand"
	"fmt"
	"log"
	"math/rand/v2"
	"os"
	"slices"
	"sync"
	"sync/atomic"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
)

// putsPerFill is how many keys one transaction of the filling writes.
const putsPerFill = 64

// measureRebuild wipes a follower of a full store, while the other two members take puts.
func measureRebuild(system sealstone) {
	cluster := startCluster(system, 3)
	count := *storeMiB << 20 / valueBytes
	fill(cluster, count)
	leader, followers := cluster.roles()
	wiped, others := followers[0], []*member{leader, followers[1]}

	before := putDuring(others, count, func() { time.Sleep(*duration) })
	earlierPeaks := map[*member]int{}
	for _, m := range cluster.members {
		earlierPeaks[m] = m.takePeakMiB()
	}
	log.Printf("wiping %d MiB", wiped.diskMiB())
	wiped.kill()
	check(os.RemoveAll(wiped.dir))
	during := putDuring(others, count, func() {
		wiped.start()
		system.awaitReady(cluster)
	})

	fmt.Printf("The wiped member was ready %.1f s after its start.\n\n", during.elapsed.Seconds())
	fmt.Println("| | Puts a second | p50, ms | p99, ms | Longest, ms | Failed |\n|---|--:|--:|--:|--:|--:|")
	before.print("Before")
	during.print("During the rebuild")
	fmt.Println("\n| MiB | On disk | Memory budget | Peak resident, before | Peak resident, during |\n|---|--:|--:|--:|--:|")
	for i, m := range append(others, wiped) {
		role := []string{"Leader", "Follower", "Wiped follower"}[i]
		fmt.Printf("| %s | %d | %d | %d | %d |\n", role, m.diskMiB(), *budgetMiB, earlierPeaks[m], m.takePeakMiB())
	}
	checkKeys(wiped, count)
	cluster.remove()
}

func fill(cluster *cluster, count int) {
	log.Printf("writing %d keys", count)
	var next atomic.Int64
	inParallel(cluster.members, func(caller int, client *clientv3.Client) {
		// These calls are large, and a few at a time keep the members busy.
		if caller >= 2*len(cluster.members) {
			return
		}
		for {
			end := int(next.Add(putsPerFill))
			var puts []clientv3.Op
			for number := end - putsPerFill; number < min(end, count); number++ {
				puts = append(puts, clientv3.OpPut(key(number), randomValue()))
			}
			if len(puts) == 0 {
				return
			}
			must(client.Txn(context.Background()).Then(puts...).Commit())
		}
	})
}

// randomValue does not compress, so the store is as large as it is said to be.
func randomValue() string {
	bytes := make([]byte, valueBytes)
	crand.Read(bytes)
	return string(bytes)
}

// A phase is what the callers saw while something else went on.
type phase struct {
	elapsed   time.Duration
	latencies []time.Duration
	failures  map[string]int
}

// putDuring overwrites random keys for as long as the work takes.
func putDuring(members []*member, count int, work func()) phase {
	p := phase{failures: map[string]int{}}
	var lock sync.Mutex
	var isOver atomic.Bool
	var load sync.WaitGroup
	start := time.Now()
	load.Go(func() {
		inParallel(members, func(_ int, client *clientv3.Client) {
			for !isOver.Load() {
				ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
				sent := time.Now()
				_, err := client.Put(ctx, key(rand.IntN(count)), randomValue())
				latency := time.Since(sent)
				cancel()
				lock.Lock()
				if err == nil {
					p.latencies = append(p.latencies, latency)
				} else {
					p.failures[err.Error()]++
				}
				lock.Unlock()
			}
		})
	})
	work()
	p.elapsed = time.Since(start)
	isOver.Store(true)
	load.Wait()
	return p
}

func (p phase) print(name string) {
	failed := 0
	for _, count := range p.failures {
		failed += count
	}
	result, longest := summarize(p.latencies, p.elapsed), slices.Max(append(p.latencies, 0))
	causes := ""
	if failed > 0 {
		causes = fmt.Sprintf(" %v", p.failures)
	}
	fmt.Printf("| %s | %.0f | %.1f | %.1f | %d | %d%s |\n",
		name, result.rate, result.p50, result.p99, longest.Milliseconds(), failed, causes)
}

// checkKeys requires that the member's own store has every key.
func checkKeys(m *member, count int) {
	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	reply := must(m.client.Get(ctx, "key/", clientv3.WithPrefix(), clientv3.WithCountOnly(), clientv3.WithSerializable()))
	if reply.Count != int64(count) {
		panic(fmt.Sprintf("the rebuilt member has %d keys of %d", reply.Count, count))
	}
}
