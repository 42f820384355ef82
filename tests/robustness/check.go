package main

import (
	"errors"
	"fmt"
	"log"
	"time"

	"go.etcd.io/etcd/tests/v3/robustness/report"
	"go.etcd.io/etcd/tests/v3/robustness/validate"
	"go.uber.org/zap"
)

// minimum is the least number of answered reads, of acknowledged writes and of events that proves anything.
const minimum = 100

// check fails unless the history is large enough, and each of etcd's validations has found it valid.
func check(reports []report.ClientReport, hasOneEventPerRevision bool) error {
	var reads, writes, failures, events int
	for _, c := range allCalls(reports) {
		switch request := requestOf(c); {
		case hasFailed(c):
			failures++
		case request.IsRead():
			reads++
		case request.Txn != nil && hasWritten(c):
			writes++
		}
	}
	for _, report := range reports {
		events += report.WatchEventCount()
	}
	counts := fmt.Sprintf("%d reads, %d writes, %d events, %d failed calls", reads, writes, events, failures)
	log.Print(counts)
	if min(reads, writes, events) < minimum {
		return fmt.Errorf("too little has succeeded: %s", counts)
	}

	order, err := orderWrites(reports)
	if err != nil {
		return err
	}
	logger, err := zap.NewDevelopment(zap.IncreaseLevel(zap.WarnLevel), zap.AddStacktrace(zap.PanicLevel))
	if err != nil {
		return err
	}
	config := validate.Config{ExpectRevisionUnique: hasOneEventPerRevision}
	return verdict(validate.ValidateAndReturnVisualize(logger, config, reports, order, 5*time.Minute))
}

// verdict is stricter than the result's own Error, which lets a validation pass that did not run.
func verdict(result validate.RobustnessResult) error {
	if err := result.Error(); err != nil {
		return err
	}
	for _, part := range []validate.Result{result.Assumptions, result.Linearization.Result, result.Watch, result.Serializable} {
		if part.Status != validate.Success {
			return errors.New("a validation did not run")
		}
	}
	return nil
}
