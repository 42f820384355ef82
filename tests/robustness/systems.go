package main

import (
	"fmt"
	"os/exec"
	"strings"
)

// A system is a kind of server. etcd is one so that the test itself can be tested.
type system interface {
	// prepare gives each member its command line.
	prepare(members []*member) error
	// found makes one cluster of members that have just been started.
	found(endpoints []string) error
	// awaitReady returns once the cluster can lose another member.
	awaitReady(endpoints []string) error
	// faults lists what the system promises to survive.
	faults() []fault
}

type sealstone struct{ program, keyFile string }

func (s sealstone) prepare(members []*member) error {
	for _, m := range members {
		m.command = []string{s.program, "serve", "--dir", m.dir, "--key-file", s.keyFile,
			"--listen", m.address, "--peer-listen", m.peerAddress, "--insecure-no-tls", "--etcd-api"}
	}
	return s.run("keygen", s.keyFile)
}

func (s sealstone) found(endpoints []string) error {
	return s.run("cluster", "init", "--endpoint", strings.Join(endpoints, ","))
}

func (s sealstone) awaitReady(endpoints []string) error {
	return s.run("cluster", "wait", "--endpoint", strings.Join(endpoints, ","),
		"--timeout", fmt.Sprint(patience.Seconds()))
}

func (sealstone) faults() []fault { return []fault{kill, pause, wipe, rollBack} }

func (s sealstone) run(arguments ...string) error {
	if output, err := exec.Command(s.program, arguments...).CombinedOutput(); err != nil {
		return fmt.Errorf("sealstone %s: %w: %s", strings.Join(arguments, " "), err, output)
	}
	return nil
}

type etcd struct{ program string }

func (e etcd) prepare(members []*member) error {
	var peers []string
	for _, m := range members {
		peers = append(peers, m.name+"="+m.peerURL())
	}
	for _, m := range members {
		m.command = []string{e.program, "--name", m.name, "--data-dir", m.dir,
			"--listen-client-urls", m.url(), "--advertise-client-urls", m.url(),
			"--listen-peer-urls", m.peerURL(), "--initial-advertise-peer-urls", m.peerURL(),
			"--initial-cluster", strings.Join(peers, ",")}
	}
	return nil
}

// etcd's members find each other by their flags, and vote as soon as they run.
func (etcd) found([]string) error      { return nil }
func (etcd) awaitReady([]string) error { return nil }

func (etcd) faults() []fault { return []fault{kill, pause} }
