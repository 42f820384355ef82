// Measures etcd and Sealstone in turn, through etcd's own client: go run . ETCD SEALSTONE
package main

import (
	"context"
	"fmt"
	"log"
	"math/rand/v2"
	"net"
	"os"
	"os/exec"
	"slices"
	"strings"
	"sync"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

const (
	callers  = 64
	keys     = 10_000
	runs     = 3
	duration = 5 * time.Second
)

var value = strings.Repeat("v", 1024)

type result struct{ rate, p50, p99 float64 }

func main() {
	if len(os.Args) != 3 {
		log.Fatal("usage: go run . PATH/TO/etcd PATH/TO/sealstone")
	}
	results := map[string][]result{}
	for range runs {
		for _, name := range []string{"etcd", "sealstone"} {
			put, get := measure(name)
			results[name+" put"] = append(results[name+" put"], put)
			results[name+" get"] = append(results[name+" get"], get)
		}
	}
	fmt.Println("| | Calls a second | p50, ms | p99, ms |\n|---|--:|--:|--:|")
	for _, row := range []string{"etcd put", "sealstone put", "etcd get", "sealstone get"} {
		slices.SortFunc(results[row], func(a, b result) int { return int(a.rate - b.rate) })
		median := results[row][runs/2]
		fmt.Printf("| %s | %.0f | %.1f | %.1f |\n", row, median.rate, median.p50, median.p99)
	}
}

func measure(name string) (put, get result) {
	dir := must(os.MkdirTemp(".", "data-"))
	defer os.RemoveAll(dir)
	address, peerAddress := freeAddresses()
	server := start(name, dir, address, peerAddress)
	defer func() { server.Process.Kill(); server.Wait() }()
	client := must(clientv3.New(clientv3.Config{Endpoints: []string{address}, Logger: zap.NewNop()}))
	defer client.Close()

	ctx, cancel := context.WithTimeout(context.Background(), 5*time.Minute)
	defer cancel()
	key := func(number int) string { return fmt.Sprintf("key/%08d", number) }
	inParallel(func(caller int) {
		for number := caller; number < keys; number += callers {
			must(client.Put(ctx, key(number), value))
		}
	})
	put = timed(func() { must(client.Put(ctx, key(rand.IntN(keys)), value)) })
	get = timed(func() {
		if string(must(client.Get(ctx, key(rand.IntN(keys)))).Kvs[0].Value) != value {
			panic("a get gave a wrong answer")
		}
	})
	return put, get
}

// start runs either server with its defaults, under which a put is synced, and a get is linearizable.
func start(name, dir, address, peerAddress string) *exec.Cmd {
	url := "http://" + address
	peer := "http://" + peerAddress
	server := exec.Command(os.Args[1], "--data-dir", dir, "--listen-client-urls", url,
		"--advertise-client-urls", url, "--listen-peer-urls", peer,
		"--initial-advertise-peer-urls", peer, "--initial-cluster", "default="+peer)
	if name == "sealstone" {
		must(exec.Command(os.Args[2], "keygen", dir+"/key").Output())
		server = exec.Command(os.Args[2], "serve", "--dir", dir+"/store", "--key-file", dir+"/key",
			"--create", "--listen", address, "--insecure-no-tls", "--etcd-api")
	}
	return must(server, server.Start())
}

func timed(call func()) result {
	var latencies [callers][]time.Duration
	start := time.Now()
	inParallel(func(caller int) {
		for time.Since(start) < duration {
			sent := time.Now()
			call()
			latencies[caller] = append(latencies[caller], time.Since(sent))
		}
	})
	elapsed := time.Since(start)
	all := slices.Concat(latencies[:]...)
	slices.Sort(all)
	millis := func(percent int) float64 { return all[len(all)*percent/100].Seconds() * 1000 }
	return result{float64(len(all)) / elapsed.Seconds(), millis(50), millis(99)}
}

func inParallel(work func(caller int)) {
	var group sync.WaitGroup
	for caller := range callers {
		group.Go(func() { work(caller) })
	}
	group.Wait()
}

// freeAddresses returns two loopback addresses that are not in use. Both listeners are open at the
// same time, because the kernel may hand out a port again as soon as it is closed.
func freeAddresses() (string, string) {
	first := must(net.Listen("tcp", "127.0.0.1:0"))
	defer first.Close()
	second := must(net.Listen("tcp", "127.0.0.1:0"))
	defer second.Close()
	return first.Addr().String(), second.Addr().String()
}

func must[T any](value T, err error) T {
	if err != nil {
		panic(err)
	}
	return value
}
