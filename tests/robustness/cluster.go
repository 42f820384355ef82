package main

import (
	"context"
	"errors"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

type cluster struct {
	system  system
	members []*member
}

func newCluster(system system, dir string) *cluster {
	c := &cluster{system: system}
	addresses := freeAddresses(6)
	for i, name := range []string{"a", "b", "c"} {
		c.members = append(c.members, &member{
			name: name, dir: filepath.Join(dir, name), address: addresses[i], peerAddress: addresses[3+i],
		})
	}
	return c
}

func (c *cluster) endpoints() (urls []string) {
	for _, m := range c.members {
		urls = append(urls, m.url())
	}
	return urls
}

func (c *cluster) start() error {
	if err := c.system.prepare(c.members); err != nil {
		return err
	}
	for _, m := range c.members {
		if err := m.start(); err != nil {
			return err
		}
		if err := awaitListening(m); err != nil {
			return err
		}
	}
	return c.system.found(c.endpoints())
}

func (c *cluster) stop() {
	for _, m := range c.members {
		if m.process != nil {
			m.kill()
		}
	}
}

func (c *cluster) checkRunning() (err error) {
	for _, m := range c.members {
		err = errors.Join(err, m.checkRunning())
	}
	return err
}

// pick returns the leader or a random follower, once just one member says that it leads.
func (c *cluster) pick(wantsLeader bool) (picked *member, err error) {
	client, err := clientv3.New(clientv3.Config{Endpoints: c.endpoints(), Logger: zap.NewNop()})
	if err != nil {
		return nil, err
	}
	defer client.Close()
	err = eventually("a leader", func() error {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		leaders := 0
		for _, i := range rand.Perm(len(c.members)) {
			status, err := client.Status(ctx, c.members[i].url())
			if err != nil {
				return err
			}
			leads := status.Leader == status.Header.MemberId
			if leads {
				leaders++
			}
			if leads == wantsLeader {
				picked = c.members[i]
			}
		}
		if leaders != 1 {
			return fmt.Errorf("%d members say that they lead", leaders)
		}
		return nil
	})
	return picked, err
}

// printLogs shows the end of each member's log.
func (c *cluster) printLogs() {
	for _, m := range c.members {
		text, _ := os.ReadFile(m.logFile())
		lines := strings.SplitAfter(string(text), "\n")
		fmt.Fprintf(os.Stderr, "--- %s\n%s", m.logFile(), strings.Join(lines[max(0, len(lines)-30):], ""))
	}
}

// awaitListening returns once the member takes connections, or has exited.
func awaitListening(m *member) error {
	err := eventually(m.name+" to listen", func() error {
		connection, err := net.Dial("tcp", m.address)
		if err != nil && m.checkRunning() == nil {
			return err
		}
		if connection != nil {
			connection.Close()
		}
		return nil
	})
	return errors.Join(err, m.checkRunning())
}

// freeAddresses returns loopback addresses that are not in use. Their ports are below those that the
// system and the other tests hand out, so that nothing takes one while its member is down.
func freeAddresses(count int) (addresses []string) {
	for len(addresses) < count {
		address := fmt.Sprintf("127.0.0.1:%d", 8000+rand.IntN(2000))
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			if !slices.Contains(addresses, address) {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}
