// Measures etcd and Sealstone in turn, through etcd's own client. ../README.md has the method.
package main

import (
	"flag"
	"fmt"
	"os"
	"time"
)

const usage = `usage: go run . [FLAGS] ETCD SEALSTONE           puts and gets on one server
       go run . [FLAGS] cluster ETCD SEALSTONE   puts and gets on three members
       go run . [FLAGS] failover ETCD SEALSTONE  from a kill of the leader to the next write
       go run . [FLAGS] watches ETCD SEALSTONE   100,000 watches and leases on one server
       go run . [FLAGS] rebuild SEALSTONE        a wiped member, under load`

var (
	runs      = flag.Int("runs", 3, "turns of each system at puts and gets")
	duration  = flag.Duration("duration", 5*time.Second, "how long a rate is measured")
	kills     = flag.Int("kills", 9, "kills of each system's leader")
	storeMiB  = flag.Int("store-mib", 2048, "MiB of values in the store that is rebuilt")
	budgetMiB = flag.Int("budget-mib", 256, "Sealstone's memory budget in MiB")
)

func main() {
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, usage)
		flag.PrintDefaults()
		os.Exit(2)
	}
	flag.Parse()
	if min(*runs, *kills, *storeMiB) < 1 || *duration <= 0 {
		flag.Usage()
	}
	switch args := flag.Args(); {
	case len(args) == 3 && args[0] == "cluster":
		compareRates(etcd{args[1]}, sealstone{args[2]}, 3)
	case len(args) == 3 && args[0] == "failover":
		compareFailover(etcd{args[1]}, sealstone{args[2]})
	case len(args) == 3 && args[0] == "watches":
		compareWatches(etcd{args[1]}, sealstone{args[2]})
	case len(args) == 2 && args[0] == "rebuild":
		measureRebuild(sealstone{args[1]})
	case len(args) == 2:
		compareRates(etcd{args[0]}, sealstone{args[1]}, 1)
	default:
		flag.Usage()
	}
}

func must[T any](value T, err error) T {
	check(err)
	return value
}

func check(err error) {
	if err != nil {
		panic(err)
	}
}
