package main

import (
	"context"
	"fmt"
	"sync"
	"sync/atomic"
	"time"

	"go.etcd.io/etcd/tests/v3/robustness/client"
)

// The watchers follow every key, one at each member. Between them they see every revision.
type watchers struct {
	// seen has the revision of each watcher's last event.
	seen    []atomic.Int64
	running sync.WaitGroup
}

func newWatchers(count int) *watchers {
	return &watchers{seen: make([]atomic.Int64, count)}
}

func (w *watchers) start(ctx context.Context, clients *client.ClientSet, endpoints []string) error {
	for i, endpoint := range endpoints {
		watcher, err := clients.NewClient([]string{endpoint})
		if err != nil {
			return err
		}
		w.running.Go(func() { follow(ctx, watcher, &w.seen[i]) })
		w.running.Go(func() { askForProgress(ctx, watcher) })
	}
	return nil
}

// follow watches from the first write on, and skips only what it is told has been compacted.
func follow(ctx context.Context, watcher *client.RecordingClient, seen *atomic.Int64) {
	const withPrefix, withProgress, withPrevious = true, true, true
	next := int64(2)
	for ctx.Err() == nil {
		for reply := range watcher.Watch(ctx, "", next, withPrefix, withProgress, withPrevious) {
			next = max(next, reply.CompactRevision)
			for _, event := range reply.Events {
				seen.Store(event.Kv.ModRevision)
				next = event.Kv.ModRevision + 1
			}
		}
		time.Sleep(10 * time.Millisecond)
	}
}

// askForProgress provokes the notices that must never run ahead of the events.
func askForProgress(ctx context.Context, watcher *client.RecordingClient) {
	for ctx.Err() == nil {
		time.Sleep(100 * time.Millisecond)
		watcher.RequestProgress(ctx)
	}
}

func (w *watchers) newest() (revision int64) {
	for i := range w.seen {
		revision = max(revision, w.seen[i].Load())
	}
	return revision
}

func (w *watchers) awaitAll(revision int64) error {
	return eventually("the last event", func() error {
		for i := range w.seen {
			if seen := w.seen[i].Load(); seen < revision {
				return fmt.Errorf("watcher %d is at revision %d of %d", i, seen, revision)
			}
		}
		return nil
	})
}
