package main

import (
	"context"
	"errors"
	"fmt"
	"sync"
	"time"

	"go.etcd.io/etcd/tests/v3/robustness/client"
	"go.etcd.io/etcd/tests/v3/robustness/identity"
	"go.etcd.io/etcd/tests/v3/robustness/report"
	"go.etcd.io/etcd/tests/v3/robustness/traffic"
	"go.uber.org/zap"
	"golang.org/x/time/rate"
)

const (
	callsPerSecond = 300
	// writesPerStep is how many revisions must pass during each fault, and again after it.
	writesPerStep = 40
)

func init() {
	// With etcd's 200 ms, most calls to a debug build on a busy machine would time out.
	traffic.RequestTimeout = 500 * time.Millisecond
}

// A load is all the clients of one run. Each records its calls and the events that it gets.
type load struct {
	endpoints []string
	clients   *client.ClientSet
	watchers  *watchers

	ctx       context.Context
	cancel    context.CancelFunc
	finishing chan struct{}
	running   sync.WaitGroup
}

func newLoad(endpoints []string) *load {
	ctx, cancel := context.WithCancel(context.Background())
	return &load{
		endpoints: endpoints,
		clients:   client.NewSet(identity.NewIDProvider(), time.Now()),
		watchers:  newWatchers(len(endpoints)),
		ctx:       ctx,
		cancel:    cancel,
		finishing: make(chan struct{}),
	}
}

func (l *load) start(workload traffic.Traffic) error {
	// The validator asks for a read that finds the store empty.
	if _, err := l.readAll(l.endpoints...); err != nil {
		return err
	}
	if err := l.watchers.start(l.ctx, l.clients, l.endpoints); err != nil {
		return err
	}
	compactor, err := l.clients.NewClient(l.endpoints)
	if err != nil {
		return err
	}
	l.running.Go(func() { l.compact(compactor) })

	limiter := rate.NewLimiter(callsPerSecond, callsPerSecond/10)
	keys, objects := traffic.NewKeyStore(10, "key"), traffic.NewKubernetesStorage()
	calls, watches := &traffic.KeyValueMedium, &traffic.WatchDefault
	return errors.Join(
		traffic.SimulateKeyValueTraffic(l.ctx, &l.running, calls, l.endpoints, l.clients, workload,
			traffic.RunTrafficLoopParam{
				QPSLimiter:                         limiter,
				IDs:                                l.clients.IdentityProvider(),
				LeaseIDStorage:                     identity.NewLeaseIDStorage(),
				NonUniqueRequestConcurrencyLimiter: traffic.NewConcurrencyLimiter(calls.MaxNonUniqueRequestConcurrency),
				KeyStore:                           keys,
				Storage:                            objects,
				Finish:                             l.finishing,
			}),
		traffic.SimulateWatchTraffic(l.ctx, &l.running, watches, l.endpoints, l.clients, workload,
			traffic.RunWatchLoopParam{
				Config:     *watches,
				QPSLimiter: limiter,
				KeyStore:   keys,
				Storage:    objects,
				Finish:     l.finishing,
				Logger:     zap.NewNop(),
			}),
	)
}

// compact stands in for etcd's own loop, which could remove a revision that no watch has seen.
// The check needs to know them all. The revisions here only rise, so no compaction is refused
// because of an earlier one whose reply was lost.
func (l *load) compact(compactor *client.RecordingClient) {
	var last int64
	for {
		select {
		case <-l.ctx.Done():
			return
		case <-l.finishing:
			return
		case <-time.After(time.Second):
		}
		// The newest revisions stay, so that some watches and reads of the past succeed.
		if revision := l.watchers.newest() - writesPerStep; revision > last {
			ctx, cancel := context.WithTimeout(l.ctx, traffic.RequestTimeout)
			compactor.Compact(ctx, revision)
			cancel()
			last = revision
		}
	}
}

func (l *load) awaitWrites() error {
	goal := l.watchers.newest() + writesPerStep
	return eventually("writes", func() error {
		if newest := l.watchers.newest(); newest < goal {
			return fmt.Errorf("the revision is %d, and should reach %d", newest, goal)
		}
		return nil
	})
}

// readAll has a new client read every key, and returns the revision.
func (l *load) readAll(endpoints ...string) (revision int64, err error) {
	err = l.call("a read", endpoints, func(ctx context.Context, c *client.RecordingClient) error {
		reply, err := c.Range(ctx, "/", "~", 0, 0, false)
		if err == nil {
			revision = reply.Header.Revision
		}
		return err
	})
	return revision, err
}

// call has a new client repeat a call until it succeeds.
func (l *load) call(what string, endpoints []string, call func(context.Context, *client.RecordingClient) error) error {
	caller, err := l.clients.NewClient(endpoints)
	if err != nil {
		return err
	}
	defer caller.Close()
	return eventually(fmt.Sprint(what, " at ", endpoints), func() error {
		ctx, cancel := context.WithTimeout(l.ctx, 10*time.Second)
		defer cancel()
		return call(ctx, caller)
	})
}

// finish ends the traffic with a last write, which every member must show to a watch and to a read.
func (l *load) finish() error {
	close(l.finishing)
	// A few of etcd's calls have no timeout of their own.
	timer := time.AfterFunc(patience, l.cancel)
	l.running.Wait()
	if !timer.Stop() {
		return errors.New("a call was never answered")
	}
	err := l.call("a write", l.endpoints, func(ctx context.Context, c *client.RecordingClient) error {
		_, err := c.Put(ctx, "last", fmt.Sprint(l.clients.IdentityProvider().NewRequestID()))
		return err
	})
	if err != nil {
		return err
	}
	var last int64
	for _, endpoint := range l.endpoints {
		if last, err = l.readAll(endpoint); err != nil {
			return err
		}
	}
	return l.watchers.awaitAll(last)
}

func (l *load) stop() []report.ClientReport {
	l.cancel()
	l.running.Wait()
	l.watchers.running.Wait()
	return l.clients.Reports()
}
