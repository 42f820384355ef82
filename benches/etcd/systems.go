package main

import (
	"fmt"
	"os/exec"
	"strings"
)

// A system is a kind of server. Each runs with its defaults, under which a put is synced, a get is
// linearizable, and a follower campaigns after one to two seconds of silence.
type system interface {
	fmt.Stringer
	// prepare gives each member its command line.
	prepare(c *cluster)
	// found makes one cluster of members that have just been started.
	found(c *cluster)
	// awaitReady returns once the cluster can lose another member.
	awaitReady(c *cluster)
}

type etcd struct{ program string }

func (etcd) String() string { return "etcd" }

func (e etcd) prepare(c *cluster) {
	var peers []string
	for _, m := range c.members {
		peers = append(peers, m.name+"=http://"+m.peerAddress)
	}
	for _, m := range c.members {
		peer := "http://" + m.peerAddress
		m.command = []string{e.program, "--name", m.name, "--data-dir", m.dir,
			"--listen-client-urls", m.url(), "--advertise-client-urls", m.url(),
			"--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer,
			"--initial-cluster", strings.Join(peers, ",")}
	}
}

// etcd's members find each other by their flags, and vote as soon as they run.
func (etcd) found(*cluster)      {}
func (etcd) awaitReady(*cluster) {}

type sealstone struct{ program string }

func (sealstone) String() string { return "sealstone" }

func (s sealstone) prepare(c *cluster) {
	s.run("keygen", c.dir+"/key")
	for _, m := range c.members {
		m.command = []string{s.program, "serve", "--dir", m.dir, "--key-file", c.dir + "/key",
			"--listen", m.address, "--insecure-no-tls", "--etcd-api",
			"--memory-budget", fmt.Sprint(*budgetMiB << 20)}
		if len(c.members) == 1 {
			m.command = append(m.command, "--create")
		} else {
			m.command = append(m.command, "--peer-listen", m.peerAddress)
		}
	}
}

func (s sealstone) found(c *cluster) {
	if len(c.members) > 1 {
		s.run("cluster", "init", "--endpoint", c.endpoints())
	}
}

func (s sealstone) awaitReady(c *cluster) {
	s.run("cluster", "wait", "--endpoint", c.endpoints(), "--timeout", "1800")
}

func (s sealstone) run(arguments ...string) {
	if output, err := exec.Command(s.program, arguments...).CombinedOutput(); err != nil {
		panic(fmt.Sprintf("sealstone %s: %v: %s", strings.Join(arguments, " "), err, output))
	}
}
