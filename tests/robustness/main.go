// Runs etcd's robustness traffic against three members that fail one at a time, and has etcd's
// validator check what the clients saw.
package main

import (
	"flag"
	"fmt"
	"log"
	"os"
	"path/filepath"
	"time"

	"go.etcd.io/etcd/tests/v3/robustness/report"
	"go.etcd.io/etcd/tests/v3/robustness/traffic"
	"go.uber.org/zap"
)

var workloads = map[string]traffic.Traffic{
	"etcd":       traffic.EtcdPutDeleteLease,
	"kubernetes": traffic.Kubernetes,
}

// patience is how long any one step may take. Only a cluster that is stuck should reach it.
const patience = 2 * time.Minute

func main() {
	log.SetFlags(log.Ltime | log.Lmicroseconds | log.LUTC)
	isEtcd := flag.Bool("etcd", false, "PROGRAM is etcd, whose members are only killed and paused")
	flag.Usage = func() {
		fmt.Fprintln(os.Stderr, "usage: etcd-robustness [-etcd] PROGRAM etcd|kubernetes")
		flag.PrintDefaults()
	}
	flag.Parse()
	workload := workloads[flag.Arg(1)]
	if flag.NArg() != 2 || workload == nil {
		flag.Usage()
		os.Exit(2)
	}
	dir, err := os.MkdirTemp("", "robustness-")
	if err != nil {
		log.Fatal(err)
	}
	var system system = sealstone{flag.Arg(0), filepath.Join(dir, "key")}
	if *isEtcd {
		system = etcd{flag.Arg(0)}
	}
	cluster := newCluster(system, dir)
	reports, err := run(cluster, workload)
	cluster.stop()
	if err == nil {
		err = check(reports, workload.ExpectUniqueRevision())
	}
	if err != nil {
		cluster.printLogs()
		save(reports, filepath.Join(dir, "history"))
		log.Fatalf("FAILED: %v\nThe members' files and the history are in %s", err, dir)
	}
	os.RemoveAll(dir)
	fmt.Println("The history is valid.")
}

// run takes a new cluster through every fault, and returns what the clients saw, also if it fails.
func run(cluster *cluster, workload traffic.Traffic) ([]report.ClientReport, error) {
	if err := cluster.start(); err != nil {
		return nil, err
	}
	load := newLoad(cluster.endpoints())
	err := load.start(workload)
	if err == nil {
		err = injectFaults(cluster, load)
	}
	if err == nil {
		err = load.finish()
	}
	if err == nil {
		err = cluster.checkRunning()
	}
	return load.stop(), err
}

// save writes the history in the form that etcd's tools read.
func save(reports []report.ClientReport, dir string) {
	saved, err := report.NewTestReport(zap.NewNop(), dir, nil, nil)
	if err == nil {
		saved.SetClientReports(reports)
		err = saved.SaveEtcdData()
	}
	if err != nil {
		log.Print("cannot save the history: ", err)
	}
}

// eventually tries until it succeeds, or until the patience has run out.
func eventually(what string, try func() error) error {
	start := time.Now()
	for {
		err := try()
		if err == nil {
			return nil
		}
		if time.Since(start) > patience {
			return fmt.Errorf("gave up waiting for %s: %w", what, err)
		}
		time.Sleep(10 * time.Millisecond)
	}
}
