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
