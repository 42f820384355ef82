package main

import (
	"fmt"
	"slices"
	"strings"
	"testing"

	"go.etcd.io/etcd/tests/v3/robustness/model"
	"go.etcd.io/etcd/tests/v3/robustness/report"
	"go.etcd.io/etcd/tests/v3/robustness/validate"
)

// A history is what one client and one watch saw of a faultless store, which etcd's model plays.
type history struct {
	calls  []call
	events []model.WatchResponse
}

// Each round of a history has these calls, in this order.
const (
	get = iota
	put
	getPast
	remove
	roundLength
)

func newHistory(rounds int) *history {
	var requests []model.EtcdRequest
	for round := range rounds {
		key := model.RangeOptions{Start: "k"}
		value := model.PutOptions{Key: "k", Value: model.ToValueOrHash(fmt.Sprint(round))}
		requests = append(requests,
			model.EtcdRequest{Type: model.Range, Range: &model.RangeRequest{RangeOptions: key}},
			txn(model.EtcdOperation{Type: model.PutOperation, Put: value}),
			model.EtcdRequest{Type: model.Range, Range: &model.RangeRequest{RangeOptions: key, Revision: int64(2*round + 1)}},
			txn(model.EtcdOperation{Type: model.DeleteOperation, Delete: model.DeleteOptions{Key: "k"}}))
	}
	h, replay := &history{}, model.NewReplay(requests)
	state, _ := replay.StateForRevision(1)
	for i, request := range requests {
		var reply model.MaybeEtcdResponse
		if state, reply = state.Step(request); reply.Persisted {
			// The model keeps no past. The key was absent at the revision that is asked for.
			reply = model.MaybeEtcdResponse{}
			reply.Range, reply.Revision = &model.RangeResponse{KVs: []model.KeyValue{}}, state.Revision
		}
		h.calls = append(h.calls, call{ClientId: i, Input: request, Output: reply, Call: int64(2*i + 1), Return: int64(2*i + 2)})
	}
	for _, event := range replay.Events {
		h.events = append(h.events, model.WatchResponse{Events: []model.WatchEvent{{PersistedEvent: event}}})
	}
	return h
}

func txn(operation model.EtcdOperation) model.EtcdRequest {
	return model.EtcdRequest{Type: model.Txn, Txn: &model.TxnRequest{OperationsOnSuccess: []model.EtcdOperation{operation}}}
}

func (h *history) at(round, step int) *call { return &h.calls[round*roundLength+step] }

func (h *history) check() error {
	watch := model.WatchOperation{Request: model.WatchRequest{Key: "k", Revision: 2}, Responses: h.events}
	return check([]report.ClientReport{{KeyValue: h.calls, Watch: []model.WatchOperation{watch}}}, true)
}

var timedOut = model.MaybeEtcdResponse{Error: "timed out"}

func TestFailedCallsMayOrMayNotHaveTakenEffect(t *testing.T) {
	h := newHistory(minimum)
	h.at(5, put).Output = timedOut
	h.at(7, remove).Output = timedOut
	lost := *h.at(9, remove)
	lost.ClientId, lost.Output = len(h.calls), timedOut
	h.calls = append(h.calls, lost)
	if err := h.check(); err != nil {
		t.Fatal(err)
	}
}

func TestBadHistoriesFail(t *testing.T) {
	for _, test := range []struct {
		name, want string
		spoil      func(*history)
	}{
		{"a stale read", "linearization", func(h *history) { h.at(9, get).Output = h.at(8, get).Output }},
		{"a lost write", "linearization", func(h *history) {
			lost := *h.at(9, put)
			lost.ClientId, lost.Input = len(h.calls), h.at(3, put).Input
			h.calls = slices.Insert(h.calls, 0, lost)
		}},
		{"a write that nobody made", "no call explains revision 20", func(h *history) {
			h.at(9, put).Input, h.at(9, put).Output = h.at(3, put).Input, timedOut
		}},
		{"a write before its call", "no call explains revision 20", func(h *history) {
			late := h.at(9, put)
			late.Output, late.Call, late.Return = timedOut, late.Call+10, late.Return+10
		}},
		{"a wrong read of the past", "serializable", func(h *history) { replyOf(h.at(9, getPast)).Range.Count++ }},
		{"a missing event", "Reliable", func(h *history) { h.events = slices.Delete(h.events, 9, 10) }},
		{"a repeated event", "Unique", func(h *history) { h.events = slices.Insert(h.events, 9, h.events[9]) }},
		{"no events", "too little", func(h *history) { h.events = nil }},
		{"few calls", "too little", func(h *history) { h.calls = h.calls[:minimum] }},
	} {
		t.Run(test.name, func(t *testing.T) {
			h := newHistory(minimum)
			test.spoil(h)
			if err := h.check(); err == nil || !strings.Contains(err.Error(), test.want) {
				t.Fatalf("got %v, want %q", err, test.want)
			}
		})
	}
}

func TestAnUndecidedValidationFails(t *testing.T) {
	passed := validate.Result{Status: validate.Success}
	for _, status := range []validate.ResultStatus{validate.Unknown, validate.Timeout, validate.DeadlineExceeded} {
		result := validate.RobustnessResult{Assumptions: passed, Watch: passed, Serializable: passed}
		result.Linearization.Status = status
		if verdict(result) == nil {
			t.Errorf("%q passed", status)
		}
	}
}
