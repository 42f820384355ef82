package main

import (
	"cmp"
	"fmt"
	"math"
	"slices"

	"github.com/anishathalye/porcupine"
	"go.etcd.io/etcd/tests/v3/robustness/model"
	"go.etcd.io/etcd/tests/v3/robustness/report"
)

// A call is a request with its reply and its times.
type call = porcupine.Operation

func requestOf(c *call) model.EtcdRequest     { return c.Input.(model.EtcdRequest) }
func replyOf(c *call) model.MaybeEtcdResponse { return c.Output.(model.MaybeEtcdResponse) }
func hasFailed(c *call) bool                  { return replyOf(c).Error != "" }

// orderWrites returns the requests that made the revisions, in order. etcd's validator checks watches
// and reads of the past against this list, which it would take from etcd's log. Sealstone's log is sealed.
//
// An acknowledged write names its revision. Any other revision must be explained by a call that does
// what a watch saw. Failed writes are settled in the reports: each either made one revision, or is
// removed. That only narrows what the validator may assume, so it cannot make a bad history pass.
func orderWrites(reports []report.ClientReport) ([]model.EtcdRequest, error) {
	calls, events := allCalls(reports), eventsByRevision(reports)
	state := emptyState(calls)
	var order []model.EtcdRequest
	add := func(c *call) {
		order = append(order, requestOf(c))
		state, _ = state.Step(requestOf(c))
	}

	acknowledged := map[int64]*call{}
	var writes, revocations []*call
	for _, c := range calls {
		switch request := requestOf(c); {
		case request.Type == model.LeaseGrant && !hasFailed(c):
			// A grant makes no revision, and only has to come before the lease's use.
			add(c)
		case request.Type == model.LeaseRevoke:
			revocations = append(revocations, c)
		case request.Type == model.Txn && hasFailed(c):
			writes = append(writes, c)
		case request.Type == model.Txn && hasWritten(c):
			acknowledged[replyOf(c).Revision] = c
		}
	}
	// A delete and a revocation can look alike. The delete is the safer guess, as it leaves the lease.
	suspects := slices.Concat(writes, revocations)

	last := report.OperationsMaxRevision(reports)
	for revision := range events {
		last = max(last, revision)
	}
	for revision := int64(2); revision <= last; revision++ {
		author := acknowledged[revision]
		if author == nil {
			deadline := firstReplyFrom(revision, calls)
			i := slices.IndexFunc(suspects, func(c *call) bool {
				isPossible := hasFailed(c) || replyOf(c).Revision == revision
				return isPossible && c.Call < deadline && explains(requestOf(c), state, events[revision])
			})
			if i < 0 {
				return nil, fmt.Errorf("no call explains revision %d, with the events %+v", revision, events[revision])
			}
			author = suspects[i]
		}
		if hasFailed(author) {
			author.Output = model.MaybeEtcdResponse{Persisted: true, PersistedRevision: revision}
			author.Return = math.MaxInt64
		}
		add(author)
		if state.Revision != revision {
			return nil, fmt.Errorf("the call that claims revision %d can have written nothing", revision)
		}
	}
	for i := range reports {
		reports[i].KeyValue = slices.DeleteFunc(reports[i].KeyValue, func(c call) bool { return hasFailed(&c) })
	}
	return order, nil
}

// allCalls points into the reports, in the order in which the calls began.
func allCalls(reports []report.ClientReport) (calls []*call) {
	for _, report := range reports {
		for i := range report.KeyValue {
			calls = append(calls, &report.KeyValue[i])
		}
	}
	slices.SortFunc(calls, func(a, b *call) int { return cmp.Compare(a.Call, b.Call) })
	return calls
}

// eventsByRevision gathers what the watches saw, with each event once.
func eventsByRevision(reports []report.ClientReport) map[int64][]model.Event {
	events := map[int64][]model.Event{}
	for _, report := range reports {
		for _, watch := range report.Watch {
			for _, reply := range watch.Responses {
				for _, event := range reply.Events {
					if !slices.Contains(events[event.Revision], event.Event) {
						events[event.Revision] = append(events[event.Revision], event.Event)
					}
				}
			}
		}
	}
	return events
}

// emptyState returns etcd's model of a new store. The model has to know every key in advance.
func emptyState(calls []*call) model.EtcdState {
	var requests []model.EtcdRequest
	for _, c := range calls {
		requests = append(requests, requestOf(c))
	}
	state, _ := model.NewReplay(requests).StateForRevision(1)
	return state
}

// hasWritten says whether an acknowledged transaction put or deleted a key.
func hasWritten(c *call) bool {
	request, reply := requestOf(c).Txn, replyOf(c).Txn
	operations := request.OperationsOnSuccess
	if reply.Failure {
		operations = request.OperationsOnFailure
	}
	return slices.ContainsFunc(operations, func(it model.EtcdOperation) bool { return it.Type == model.PutOperation }) ||
		slices.ContainsFunc(reply.Results, func(it model.EtcdOperationResult) bool { return it.Deleted > 0 })
}

// firstReplyFrom returns when a client was first answered from this revision or a later one.
func firstReplyFrom(revision int64, calls []*call) int64 {
	first := int64(math.MaxInt64)
	for _, c := range calls {
		if replyOf(c).Revision >= revision {
			first = min(first, c.Return)
		}
	}
	return first
}

// explains says whether the request, in this state, causes just these events.
func explains(request model.EtcdRequest, before model.EtcdState, events []model.Event) bool {
	after, _ := before.Step(request)
	changes := 0
	for i, key := range after.Keys {
		change := model.Event{Type: model.DeleteOperation, Key: key}
		switch old, now := before.KeyValues[i], after.KeyValues[i]; {
		case now != nil && now.ModRevision > before.Revision:
			change.Type, change.Value = model.PutOperation, now.Value
		case now != nil || old == nil:
			continue
		}
		if !slices.Contains(events, change) {
			return false
		}
		changes++
	}
	return changes > 0 && changes == len(events)
}
