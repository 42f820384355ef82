package main

import (
	"fmt"
	"io/fs"
	"net"
	"os"
	"os/exec"
	"path/filepath"
	"strings"
	"syscall"
	"time"

	clientv3 "go.etcd.io/etcd/client/v3"
	"go.uber.org/zap"
)

// A member is one server's process, with one connection to it.
type member struct {
	name, dir            string
	address, peerAddress string
	command              []string

	process *exec.Cmd
	client  *clientv3.Client
}

func (m *member) url() string { return "http://" + m.address }

// start returns once the member listens.
func (m *member) start() {
	output := must(os.OpenFile(m.dir+".log", os.O_WRONLY|os.O_CREATE|os.O_APPEND, 0o600))
	defer output.Close()
	m.process = exec.Command(m.command[0], m.command[1:]...)
	m.process.Stdout, m.process.Stderr = output, output
	// No member outlives this program, however it ends.
	m.process.SysProcAttr = &syscall.SysProcAttr{Pdeathsig: syscall.SIGKILL}
	check(m.process.Start())
	eventually(m.dir+" to listen", func() bool {
		connection, err := net.Dial("tcp", m.address)
		return err == nil && connection.Close() == nil
	})
	m.client = must(clientv3.New(clientv3.Config{Endpoints: []string{m.address}, Logger: zap.NewNop()}))
}

func (m *member) kill() {
	m.process.Process.Kill()
	m.process.Wait()
	m.client.Close()
}

// takePeakMiB returns the most memory that has been resident since the start, or since the last call.
func (m *member) takePeakMiB() int {
	proc := fmt.Sprintf("/proc/%d/", m.process.Process.Pid)
	_, rest, _ := strings.Cut(string(must(os.ReadFile(proc+"status"))), "VmHWM:")
	var kib int
	must(fmt.Sscan(rest, &kib))
	check(os.WriteFile(proc+"clear_refs", []byte("5"), 0))
	return kib >> 10
}

// cpuTime returns the time that all its threads have run, in the program and in the kernel.
func (m *member) cpuTime() time.Duration {
	stat := string(must(os.ReadFile(fmt.Sprintf("/proc/%d/stat", m.process.Process.Pid))))
	// These are the fields 14 and 15 of proc_pid_stat(5), counted from the end of the name, which is field 2.
	fields := strings.Fields(stat[strings.LastIndexByte(stat, ')')+1:])
	var user, system time.Duration
	must(fmt.Sscan(fields[11]+" "+fields[12], &user, &system))
	const tick = 10 * time.Millisecond
	return (user + system) * tick
}

// diskMiB passes over the files that a compaction removes meanwhile.
func (m *member) diskMiB() int64 {
	var bytes int64
	filepath.Walk(m.dir, func(_ string, file fs.FileInfo, err error) error {
		if err == nil {
			bytes += file.Size()
		}
		return nil
	})
	return bytes >> 20
}
