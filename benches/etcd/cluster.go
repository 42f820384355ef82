package main

import (
	"context"
	"fmt"
	"math/rand/v2"
	"net"
	"os"
	"slices"
	"strings"
	"time"
)

// A cluster is one or more members on loopback, with their files under the working directory.
type cluster struct {
	dir     string
	members []*member
}

func startCluster(system system, size int) *cluster {
	c := &cluster{dir: must(os.MkdirTemp(".", "data-"))}
	addresses := freeAddresses(2 * size)
	for i := range size {
		name := string(rune('a' + i))
		c.members = append(c.members, &member{
			name: name, dir: c.dir + "/" + name, address: addresses[i], peerAddress: addresses[size+i],
		})
	}
	system.prepare(c)
	for _, m := range c.members {
		m.start()
	}
	system.found(c)
	c.awaitReads()
	return c
}

func (c *cluster) remove() {
	for _, m := range c.members {
		m.kill()
	}
	os.RemoveAll(c.dir)
}

func (c *cluster) endpoints() string {
	var urls []string
	for _, m := range c.members {
		urls = append(urls, m.url())
	}
	return strings.Join(urls, ",")
}

// awaitReads returns once each member has answered a linearizable get, and so has caught up.
func (c *cluster) awaitReads() {
	for _, m := range c.members {
		eventually(m.dir+" to answer", func() bool {
			ctx, cancel := context.WithTimeout(context.Background(), time.Second)
			defer cancel()
			_, err := m.client.Get(ctx, key(0))
			return err == nil
		})
	}
}

func (c *cluster) roles() (leader *member, followers []*member) {
	eventually("one leader", func() bool {
		ctx, cancel := context.WithTimeout(context.Background(), 10*time.Second)
		defer cancel()
		followers = nil
		for _, m := range c.members {
			if status := must(m.client.Status(ctx, m.address)); status.Leader == status.Header.MemberId {
				leader = m
			} else {
				followers = append(followers, m)
			}
		}
		return len(followers) == len(c.members)-1
	})
	return leader, followers
}

func eventually(what string, holds func() bool) {
	for start := time.Now(); !holds(); time.Sleep(10 * time.Millisecond) {
		if time.Since(start) > time.Minute {
			panic("gave up waiting for " + what)
		}
	}
}

// freeAddresses returns loopback addresses that are not in use. Their ports are below those that the
// system hands out, so that nothing takes one while its member is down.
func freeAddresses(count int) (addresses []string) {
	for len(addresses) < count {
		address := fmt.Sprintf("127.0.0.1:%d", 10_000+rand.IntN(22_000))
		if listener, err := net.Listen("tcp", address); err == nil {
			listener.Close()
			if !slices.Contains(addresses, address) {
				addresses = append(addresses, address)
			}
		}
	}
	return addresses
}
