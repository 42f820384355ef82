package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"time"

	pb "go.etcd.io/etcd/api/v3/etcdserverpb"
	clientv3 "go.etcd.io/etcd/client/v3"
)

const (
	watches  = 100_000
	leases   = 100_000
	leaseTTL = 30 * time.Second
)

// compareWatches measures puts beside watches that they do not match, and the memory that those
// watches and as many leases take.
func compareWatches(theirs, ours system) {
	fmt.Println("| | Streams | Puts a second | With watches | Ratio | CPU for a put, µs | With watches | Ratio | Peak MiB: idle | Watches | And leases |")
	fmt.Println("|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|--:|")
	for _, streams := range []int{1, 10_000} {
		for _, system := range []system{theirs, ours} {
			var without, with []result
			for range *runs {
				without = append(without, measurePuts(system, 0))
				with = append(with, measurePuts(system, streams))
			}
			idle, watching, leasing := measureMemory(system, streams)
			fmt.Printf("| %s | %d | %.0f | %.0f | %.2f | %.0f | %.0f | %.2f | %d | %d | %d |\n", system, streams,
				medianRate(without), medianRate(with), medianRate(with)/medianRate(without),
				medianCPU(without), medianCPU(with), medianCPU(with)/medianCPU(without), idle, watching, leasing)
		}
	}
}

func measurePuts(system system, streams int) result {
	cluster := startCluster(system, 1)
	defer cluster.remove()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	open := openWatches(ctx, cluster.members[0].client, streams)
	// These keys lie between the watched ones.
	puts := timed(cluster.members, func(client *clientv3.Client) {
		must(client.Put(ctx, key(rand.IntN(keys)*(watches/keys))+"-other", value))
	})
	checkWatches(ctx, cluster.members[0].client, open)
	return puts
}

func measureMemory(system system, streams int) (idle, watching, leasing int) {
	cluster := startCluster(system, 1)
	defer cluster.remove()
	ctx, cancel := context.WithCancel(context.Background())
	defer cancel()
	server := cluster.members[0]
	idle = server.takePeakMiB()
	open := openWatches(ctx, server.client, streams)
	watching = server.takePeakMiB()
	holdLeases(ctx, cluster.members)
	checkWatches(ctx, server.client, open)
	return idle, watching, server.takePeakMiB()
}

// openWatches spreads the watches over the streams. Every other one is for a prefix.
func openWatches(ctx context.Context, client *clientv3.Client, streams int) (open []pb.Watch_WatchClient) {
	for number := range streams {
		stream := must(pb.NewWatchClient(client.ActiveConnection()).Watch(ctx))
		go func() {
			for watch := number; watch < watches; watch += streams {
				request := &pb.WatchCreateRequest{Key: []byte(key(watch) + "/")}
				if watch%2 == 1 {
					request.RangeEnd = []byte(key(watch) + "0")
				}
				check(stream.Send(&pb.WatchRequest{RequestUnion: &pb.WatchRequest_CreateRequest{CreateRequest: request}}))
			}
		}()
		for range watches / streams {
			if reply := must(stream.Recv()); reply.Canceled {
				panic(reply.CancelReason)
			}
		}
		open = append(open, stream)
	}
	return open
}

// checkWatches panics unless some of the watches get their own event, and none before it.
func checkWatches(ctx context.Context, client *clientv3.Client, open []pb.Watch_WatchClient) {
	for watch := 0; watch < watches && len(open) > 0; watch += 997 {
		must(client.Put(ctx, key(watch)+"/", ""))
		if events := must(open[watch%len(open)].Recv()).Events; string(events[0].Kv.Key) != key(watch)+"/" {
			panic("a watch got a wrong event")
		}
	}
}

// holdLeases grants the leases, each with a key, and keeps them alive for twice their time to live.
func holdLeases(ctx context.Context, members []*member) {
	inParallel(members, func(caller int, client *clientv3.Client) {
		stream := must(pb.NewLeaseClient(client.ActiveConnection()).LeaseKeepAlive(ctx))
		var ids []int64
		renewed := time.Now()
		renewIfDue := func() {
			if time.Since(renewed) < leaseTTL/3 {
				return
			}
			renewed = time.Now()
			for _, id := range ids {
				check(stream.Send(&pb.LeaseKeepAliveRequest{ID: id}))
			}
			for range ids {
				if must(stream.Recv()).TTL <= 0 {
					panic("a lease has run out")
				}
			}
		}
		for number := caller; number < leases; number += callers {
			id := must(client.Grant(ctx, int64(leaseTTL.Seconds()))).ID
			must(client.Put(ctx, fmt.Sprint("leased/", number), "", clientv3.WithLease(id)))
			ids = append(ids, int64(id))
			renewIfDue()
		}
		for start := time.Now(); time.Since(start) < 2*leaseTTL; time.Sleep(100 * time.Millisecond) {
			renewIfDue()
		}
	})
	if must(members[0].client.Get(ctx, "leased/", clientv3.WithPrefix(), clientv3.WithCountOnly())).Count != leases {
		panic("a lease's key is gone")
	}
}
